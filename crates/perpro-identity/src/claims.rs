//! From an issuer's claims, in the shapes that real providers give them, to an [`Identity`].

use jiff::{SignedDuration, Timestamp};
use perpro_core::{Identity, Name, NameError, Principal, Qualified, clip};
use serde_json::{Map, Value};

use crate::{Cause, Profile, Rejection, Workspace};

/// How far an issuer's clock may be from ours.
pub(crate) const LEEWAY: SignedDuration = SignedDuration::from_secs(30);

/// RFC 9068; Keycloak, Auth0 and Entra v2; Okta; Entra v1.
const CLIENT: [&str; 4] = ["client_id", "azp", "cid", "appid"];
const DISPLAY_NAME: [&str; 3] = ["name", "preferred_username", "email"];

/// Which claims say what. A name with dots may lead into nested objects.
#[derive(Clone)]
pub struct ClaimNames {
    /// Several are joined with `/`.
    pub subject: Vec<String>,
    pub groups: Vec<String>,
    pub scopes: Vec<String>,
    pub context: Option<String>,
    pub name: Option<String>,
}

impl Default for ClaimNames {
    fn default() -> Self {
        Self {
            subject: vec!["sub".into()],
            groups: vec!["groups".into()],
            scopes: vec!["scope".into(), "scp".into()],
            context: None,
            name: None,
        }
    }
}

pub(crate) struct Claims {
    text: String,
    members: Map<String, Value>,
}

fn unusable(claim: &str, why: impl std::fmt::Display) -> Rejection {
    Cause::Claim.because(format_args!("`{claim}`: {why}"))
}

/// Auth0's namespaced claims and Keycloak's client ids hold dots, so the whole name is tried first.
fn find<'a>(members: &'a Map<String, Value>, path: &str) -> Option<&'a Value> {
    members.get(path).or_else(|| {
        path.match_indices('.').find_map(|(dot, _)| {
            find(members.get(path.get(..dot)?)?.as_object()?, path.get(dot + 1..)?)
        })
    })
}

/// One value, or each of a list.
fn each(value: Option<&Value>) -> &[Value] {
    match value {
        None | Some(Value::Null) => &[],
        Some(Value::Array(values)) => values,
        Some(value) => std::slice::from_ref(value),
    }
}

/// A claim that identifies something: text, or a whole number.
fn id(claim: &str, value: Option<&Value>) -> Result<String, Rejection> {
    match value {
        Some(Value::String(text)) if text.trim().is_empty() => {
            Err(unusable(claim, NameError::Empty))
        }
        Some(Value::String(text)) => Ok(text.clone()),
        Some(Value::Number(number)) if !number.is_f64() => Ok(number.to_string()),
        Some(_) => Err(unusable(claim, "it is not text")),
        None => Err(unusable(claim, "it is missing")),
    }
}

/// One of the issuer's claims, if it identifies something.
pub fn claim(identity: &Identity, name: &str) -> Option<String> {
    id(name, Claims::parse(identity.claims.to_string())?.get(name)).ok()
}

impl Claims {
    pub(crate) fn parse(text: String) -> Option<Self> {
        Some(Self { members: serde_json::from_str(&text).ok()?, text })
    }

    /// `null` counts as absent.
    pub(crate) fn get(&self, claim: &str) -> Option<&Value> {
        find(&self.members, claim).filter(|value| !value.is_null())
    }

    pub(crate) fn text(&self, claim: &str) -> Option<&str> {
        self.get(claim)?.as_str()
    }

    pub(crate) fn time(&self, claim: &str) -> Result<Option<Timestamp>, Rejection> {
        let read = |value: &Value| Timestamp::from_second(value.as_f64()? as i64).ok();
        self.get(claim)
            .map(|value| read(value).ok_or_else(|| unusable(claim, "it is not a time")))
            .transpose()
    }

    pub(crate) fn into_members(self) -> Map<String, Value> {
        self.members
    }

    pub(crate) fn check_audience(&self, audiences: &[impl AsRef<str>]) -> Result<(), Rejection> {
        if each(self.get("aud"))
            .iter()
            .any(|audience| audiences.iter().any(|ours| audience == ours.as_ref()))
        {
            return Ok(());
        }
        let found = self.get("aud").map_or("missing".into(), Value::to_string);
        Err(Cause::WrongAudience.because(format_args!("`aud` is {}", clip(&found, 200))))
    }

    /// Checks everything but the proof, the audience and the expiry.
    pub(crate) fn identify(
        self,
        issuer: &Profile,
        most_actors: usize,
    ) -> Result<Identity, Rejection> {
        self.admit(issuer)?;
        let names = &issuer.claims;
        let asserted = matches!(issuer.workspace, Workspace::Asserted);
        let qualify = |claim: &str, id: &str| {
            if asserted { Qualified::parse(id) } else { Qualified::new(&issuer.name, id) }
                .map_err(|e| unusable(claim, e))
        };
        let principal = match self.subject(&names.subject)? {
            subject if asserted && subject == Principal::Gateway.name() => Principal::Gateway,
            subject => Principal::Subject(qualify("subject", &subject)?),
        };
        let named =
            |claim: &str| Name::new(&id(claim, self.get(claim))?).map_err(|e| unusable(claim, e));

        let client = CLIENT.iter().find_map(|claim| Some((claim, self.get(claim)?)));
        let display = names
            .name
            .as_deref()
            .into_iter()
            .chain(DISPLAY_NAME)
            .find_map(|claim| self.text(claim));
        let mut groups = Vec::new();
        for claim in &names.groups {
            for group in self.groups(claim)? {
                groups.push(qualify(claim, &id(claim, Some(group))?)?);
            }
        }
        let mut scopes = Vec::new();
        for claim in &names.scopes {
            for scope in each(self.get(claim)) {
                let scope = scope.as_str().ok_or_else(|| unusable(claim, "it is not text"))?;
                scopes.extend(scope.split_whitespace().map(String::from));
            }
        }
        Ok(Identity {
            name: display.map(|name| clip(name, 256).to_owned()),
            actors: self
                .actors(most_actors)?
                .iter()
                .map(|id| qualify("act", id))
                .collect::<Result<_, _>>()?,
            client: client
                .map(|(claim, value)| qualify(claim, &id(claim, Some(value))?))
                .transpose()?,
            workspace: match &issuer.workspace {
                Workspace::Fixed(workspace) => workspace.clone(),
                Workspace::Claim(claim) => named(claim)?,
                Workspace::Asserted if principal == Principal::Gateway => Name::default_workspace(),
                Workspace::Asserted => named("workspace")?,
            },
            context: names
                .context
                .as_deref()
                // Present and `null` is unusable: an absent context would mean unscoped.
                .filter(|claim| find(&self.members, claim).is_some())
                .map(named)
                .transpose()?,
            principal,
            groups,
            scopes,
            claims: self.text.into(),
            minter: None,
            mandate: None,
            parent: None,
        })
    }

    fn admit(&self, issuer: &Profile) -> Result<(), Rejection> {
        if self.time("nbf")?.is_some_and(|from| from.duration_since(Timestamp::now()) > LEEWAY) {
            return Err(Cause::NotYetValid.into());
        }
        if self.get("cnf").is_some() {
            return Err(Cause::SenderConstrained.into());
        }
        let met = |(claim, allowed): &&(String, Vec<Value>)| {
            each(self.get(claim)).iter().any(|value| allowed.contains(value))
        };
        match issuer.require.iter().find(|requirement| !met(requirement)) {
            Some((claim, _)) => Err(Cause::Requirement.because(format_args!("`{claim}`"))),
            None => Ok(()),
        }
    }

    fn subject(&self, claims: &[String]) -> Result<String, Rejection> {
        let mut parts =
            claims.iter().map(|claim| id(claim, self.get(claim))).collect::<Result<Vec<_>, _>>()?;
        let last = parts.pop();
        if parts.iter().any(|part| part.contains('/')) {
            return Err(unusable("subject", "a part holds the `/` that joins the parts"));
        }
        parts.extend(last);
        Ok(parts.join("/"))
    }

    /// With too many groups Entra sends none. Reading that as "in no group" would escape a `deny`.
    fn groups(&self, claim: &str) -> Result<&[Value], Rejection> {
        let elsewhere = self.get("_claim_names").is_some_and(|names| names.get(claim).is_some());
        if elsewhere || (claim == "groups" && self.get("hasgroups").is_some_and(|has| has != false))
        {
            return Err(unusable(claim, "the issuer left the groups out of the token (overage)"));
        }
        Ok(each(self.get(claim)))
    }

    fn actors(&self, most: usize) -> Result<Vec<String>, Rejection> {
        let mut actors = Vec::new();
        let mut next = self.get("act");
        while let Some(act) = next.filter(|act| !act.is_null()) {
            if actors.len() == most {
                return Err(unusable("act", format_args!("it nests more than {most} actors")));
            }
            let actor = id("act", act.get("sub").or_else(|| act.get("client_id")))?;
            // Another issuer's `bot` is not this issuer's `bot`.
            actors.push(match act.get("iss").filter(|iss| Some(*iss) != self.get("iss")) {
                Some(foreign) => format!("{}#{actor}", id("act", Some(foreign))?),
                None => actor,
            });
            next = act.get("act");
        }
        Ok(actors)
    }
}
