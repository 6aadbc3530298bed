use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use perpro_core::{Cache, Digest, Id, Identity, Limits, Name, Principal, Secret};
use perpro_http::Client;

use crate::caller::Proof;
use crate::claims::{Claims, LEEWAY};
use crate::issuer::Issuer;
use crate::jwt::Jwt;
use crate::{
    Caller, Cause, DeploymentToken, IssuerSettings, MINTED_PREFIX, Profile, Provider, Registry,
    Rejection,
};

const REMEMBERED_BYTES: usize = 64 << 20;
/// How often an open stream looks at its credential, apart from expiry and revocation.
const RECHECK: SignedDuration = SignedDuration::from_secs(5);

const HASHED: &str = "sha256:";
const HASH_DIGITS: usize = 24;

/// Whether this is how the evidence names a token from an issuer.
pub fn names_issuers_token(credential: &str) -> bool {
    credential.strip_prefix(HASHED).is_some_and(|digits| digits.len() == HASH_DIGITS)
}

/// What a verifier believes.
#[derive(Default)]
pub struct Trust {
    pub issuers: Vec<IssuerSettings>,
    /// Those whose claims the embedding program gives.
    pub embedded: Vec<Profile>,
    pub registry: Option<Arc<dyn Registry>>,
    pub deployments: Vec<DeploymentToken>,
    /// With none, any.
    pub workspaces: Option<Vec<Name>>,
}

/// Turns a bearer token into a [`Caller`].
pub struct Verifier {
    /// Two gateways in one program must not take each other's callers.
    id: Id,
    issuers: Vec<Arc<Issuer>>,
    embedded: Vec<Profile>,
    registry: Option<Arc<dyn Registry>>,
    deployments: Vec<DeploymentToken>,
    workspaces: Option<Vec<Name>>,
    limits: Limits,
    /// By the hash of the whole token. An entry spares the proof, never [`Self::check`].
    proven: Arc<Cache<Digest, Caller>>,
}

impl Verifier {
    /// Keeps the issuers' keys fresh in the background, so it needs a Tokio runtime.
    ///
    /// From the verifier that it follows, it takes the issuers that are unchanged, with their keys.
    pub fn start(trust: Trust, limits: Limits, client: &Client, before: Option<&Self>) -> Self {
        let Trust { issuers, embedded, registry, deployments, workspaces } = trust;
        let issuer = |settings: IssuerSettings| {
            let known = before
                .into_iter()
                .flat_map(|before| &before.issuers)
                .find(|known| known.settings.fingerprint == settings.fingerprint);
            known.cloned().unwrap_or_else(|| {
                let issuer = Arc::new(Issuer::new(settings, client.clone()));
                tokio::spawn(Issuer::keep_keys_fresh(Arc::downgrade(&issuer)));
                issuer
            })
        };
        let (id, issuers) = (
            before.map_or_else(Id::generate, |before| before.id),
            issuers.into_iter().map(issuer).collect(),
        );
        let proven = Cache::weighed(REMEMBERED_BYTES, 16 << 10, weight)
            .lasting(|_| Duration::from_secs(3600));
        let proven = Arc::new(proven);
        tokio::spawn(tidy(Arc::downgrade(&proven)));
        Self { id, issuers, embedded, registry, deployments, workspaces, limits, proven }
    }

    /// For claims that the embedding program has verified in its own way.
    pub fn vouched(&self, issuer: &str, claims: &serde_json::Value) -> Result<Caller, Rejection> {
        let profile = self.embedded.iter().find(|profile| profile.name == issuer);
        let profile = profile.ok_or_else(|| {
            Cause::WrongIssuer.because("no issuer of this name has embedded = true")
        })?;
        let claims = Claims::parse(claims.to_string()).ok_or(Cause::Malformed)?;
        let expires =
            claims.time("exp")?.ok_or_else(|| Cause::Claim.because("`exp`: it is missing"))?;
        let times = (claims.time("iat")?, expires);
        self.trusted(
            claims.identify(profile, self.limits.actors)?,
            issuer,
            times,
            Some(profile.fingerprint),
        )
    }

    /// For whoever started this process.
    pub fn launcher(&self, identity: Identity) -> Result<Caller, Rejection> {
        if identity.issuer() != Some(perpro_core::LOCAL) {
            return Err(Cause::WrongIssuer.into());
        }
        self.trusted(identity, "stdio", (None, Timestamp::MAX), None)
    }

    fn trusted(
        &self,
        identity: Identity,
        by: &str,
        times: (Option<Timestamp>, Timestamp),
        profile: Option<Digest>,
    ) -> Result<Caller, Rejection> {
        let (hash, times) =
            (Digest::of(identity.claims.as_bytes()), (times.0.or(Some(Timestamp::now())), times.1));
        let caller = Caller::new(
            identity,
            hash,
            format!("vouched:{by}"),
            times,
            Proof::Vouched,
            (Some(self.id), profile),
        );
        self.admit(&caller).map(|()| caller)
    }

    /// For a caller that was verified some time ago. It asks the issuer again if that is due.
    pub async fn confirm(&self, caller: &Caller) -> Result<Caller, Rejection> {
        match (self.check(caller), caller.proof()) {
            (Err(Rejection { cause: Cause::Inactive, .. }), Proof::Introspection { token, .. }) => {
                self.admit(caller)?;
                self.verify(token.expose()).await
            }
            (checked, _) => checked.map(|()| caller.clone()),
        }
    }

    pub async fn verify(&self, token: &str) -> Result<Caller, Rejection> {
        if token.len() > self.limits.token_bytes {
            return Err(Cause::TooLarge.into());
        }
        let hash = Digest::of(token.as_bytes());
        if let Some(caller) = self.deployments.iter().find_map(|token| token.caller_for(&hash)) {
            return Ok(caller.clone());
        }
        if let Some(caller) = self.proven.get(&hash).filter(|caller| self.check(caller).is_ok()) {
            return Ok(caller);
        }
        // Boxed so that the warm path does not carry the cold one's state.
        let caller = Box::pin(self.prove(token, hash)).await?;
        self.admit(&caller).map_err(|rejection| rejection.of(caller.credential()))?;
        self.proven.insert(hash, caller.clone());
        Ok(caller)
    }

    /// Ends when the caller's credential would no longer be accepted.
    pub async fn lapse(&self, mut caller: Caller) {
        // Leeway lets a late request in; it does not lengthen a stream that began in time.
        let end = Some(caller.expires())
            .filter(|end| *end > Timestamp::now())
            .unwrap_or(valid_until(&caller));
        while Timestamp::now() < end {
            let left = end.duration_since(Timestamp::now());
            let pause =
                tokio::time::sleep(left.clamp(SignedDuration::ZERO, RECHECK).unsigned_abs());
            match &self.registry {
                Some(registry) => tokio::select! {
                    () = pause => {}
                    () = registry.withdrawn(&caller) => return,
                },
                None => pause.await,
            }
            let Ok(again) = self.confirm(&caller).await else { return };
            caller = again;
        }
    }

    /// Fetches each issuer's keys now, and says how many there are.
    pub async fn probe(&self) -> Vec<(&str, Result<usize, String>)> {
        let probes = self.issuers.iter().map(async |issuer| {
            (issuer.settings.name.as_str(), issuer.fetch_keys().await.map(|set| set.len()))
        });
        futures_util::future::join_all(probes).await
    }

    /// Whether an earlier proof still stands.
    fn check(&self, caller: &Caller) -> Result<(), Rejection> {
        match caller.proof() {
            Proof::Introspection { until, .. } if Timestamp::now() >= *until => {
                Err(Cause::Inactive.into())
            }
            _ => self.admit(caller),
        }
    }

    /// Whether nothing has become known against the credential since it was verified.
    pub fn admit(&self, caller: &Caller) -> Result<(), Rejection> {
        if Timestamp::now() >= valid_until(caller) {
            return Err(Cause::Expired.because(format_args!("at {}", caller.expires())));
        }
        let ((verifier, profile), mut profiles) = (
            caller.realm(),
            self.issuers.iter().map(|issuer| &issuer.settings.profile).chain(&self.embedded),
        );
        if verifier.is_some_and(|id| id != self.id)
            || profile.is_some_and(|own| !profiles.any(|known| known.fingerprint == own))
        {
            return Err(Cause::WrongIssuer
                .because("it was verified by another gateway, or under other settings"));
        }
        let workspace = &caller.identity().workspace;
        if !self.has_workspace(workspace) {
            return Err(Cause::Workspace.because(format_args!("`{workspace}` is not declared")));
        }
        let principal = &caller.identity().principal;
        if matches!(principal, Principal::Deployment { .. })
            && !self.deployments.iter().any(|token| token.is(principal))
        {
            return Err(Cause::Revoked
                .because("the deployment token that it was delegated from has changed"));
        }
        match (caller.proof(), &self.registry) {
            (Proof::Signature { issuer, key, .. }, _) if !issuer.still_has(key) => {
                Err(Cause::UnknownKey.into())
            }
            (Proof::Deployment, _) | (_, None) => Ok(()),
            (_, Some(registry)) => registry.check(caller),
        }
    }

    async fn prove(&self, token: &str, hash: Digest) -> Result<Caller, Rejection> {
        if token.starts_with(MINTED_PREFIX) {
            return self.find_minted(hash).await;
        }
        // Without the signature, since anybody can make another valid ECDSA one from it.
        let jwt = Jwt::split(token);
        let named = jwt.as_ref().map_or(hash, |jwt| Digest::of(jwt.signed.as_bytes()));
        let credential = [HASHED, &named.short(HASH_DIGITS)].concat();
        let (issuer, claims, proof) = match jwt {
            Some(jwt) => {
                let (algorithm, claims) = (jwt.algorithm()?, jwt.claims()?);
                let issuer = self.issuer_of(claims.text("iss")).ok_or(Cause::WrongIssuer)?;
                let key = jwt.prove(algorithm, &claims, issuer).await?;
                (
                    issuer,
                    claims,
                    Proof::Signature { token: Secret::new(token), issuer: issuer.clone(), key },
                )
            }
            None => {
                // The longest prefix decides: the token goes to one issuer and no other.
                let (issuer, how) = (self.issuers.iter())
                    .filter_map(|issuer| Some((issuer, issuer.settings.introspection.as_ref()?)))
                    .filter(|(_, how)| token.starts_with(&how.prefix))
                    .max_by_key(|(_, how)| how.prefix.len())
                    .ok_or(Cause::Malformed)?;
                let until = Timestamp::now().saturating_add(how.cache).unwrap_or_default();
                let claims = issuer.introspect(how, token).await?;
                (issuer, claims, Proof::Introspection { token: Secret::new(token), until })
            }
        };
        let genuine = |rejection: Rejection| rejection.of(&credential);
        let expires = match (claims.time("exp").map_err(genuine)?, &proof) {
            (Some(expires), _) => expires,
            // The issuer is asked again and again, and says when it ends.
            (None, Proof::Introspection { .. }) => Timestamp::MAX,
            (None, _) => return Err(genuine(Cause::Claim.because("`exp`: it is missing"))),
        };
        claims.check_audience(&issuer.settings.audiences).map_err(genuine)?;
        let issued = claims.time("iat").map_err(genuine)?;
        let identity = claims.identify(&issuer.settings, self.limits.actors).map_err(genuine)?;
        Ok(Caller::new(
            identity,
            hash,
            credential,
            (issued, expires),
            proof,
            (Some(self.id), Some(issuer.settings.fingerprint)),
        ))
    }

    /// For signing people in at the issuer of this name.
    pub fn provider(&self, name: &str) -> Option<Provider<'_>> {
        Some(Provider {
            verifier: self,
            issuer: self.issuers.iter().find(|issuer| issuer.settings.name == name)?,
        })
    }

    pub fn has_workspace(&self, workspace: &Name) -> bool {
        self.workspaces.as_ref().is_none_or(|declared| declared.contains(workspace))
    }

    fn issuer_of(&self, iss: Option<&str>) -> Option<&Arc<Issuer>> {
        let (iss, issuers) = (iss?, || self.issuers.iter());
        issuers()
            .find(|issuer| issuer.resembles(iss))
            .or_else(|| issuers().find(|issuer| issuer.hosts(iss)))
    }

    async fn find_minted(&self, hash: Digest) -> Result<Caller, Rejection> {
        let tokens = self.registry.as_ref().ok_or(Cause::UnknownToken)?;
        let token = tokens.find(hash).await?.ok_or(Cause::UnknownToken)?;
        if token.revoked {
            return Err(Rejection::from(Cause::Revoked).of(&token.id));
        }
        Ok(Caller::new(
            token.identity,
            hash,
            token.id,
            (None, token.expires),
            Proof::Minted,
            (Some(self.id), None),
        ))
    }
}

async fn tidy(proven: Weak<Cache<Digest, Caller>>) {
    while proven.upgrade().map(|proven| proven.tidy()).is_some() {
        tokio::time::sleep(Duration::from_secs(60)).await;
    }
}

/// About the bytes that remembering it takes.
fn weight(caller: &Caller) -> usize {
    let own = |identity: &Identity| {
        1024 + 3 * identity.claims.len() + identity.mandate.as_ref().map_or(0, |_| 16 << 10)
    };
    caller.identity().lineage().map(own).sum()
}

/// Leeway is for other clocks, so the gateway's own tokens get none.
fn valid_until(caller: &Caller) -> Timestamp {
    match caller.proof() {
        Proof::Minted | Proof::Vouched => caller.expires(),
        _ => caller.expires().checked_add(LEEWAY).unwrap_or(Timestamp::MAX),
    }
}
