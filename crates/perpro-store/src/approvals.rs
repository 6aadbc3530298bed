//! Calls that wait for a person, and what was decided.

use jiff::Timestamp;
use perpro_core::{Identity, Name, Qualified};
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use crate::{Result, Sealed, Store, StoreError, next_change, now, time};

/// The kind of the record that holds an approval's arguments.
pub const HELD: &str = "held";

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalState {
    Pending,
    Approved,
    Denied,
    Used,
    Expired,
}

impl ApprovalState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Approved => "approved",
            Self::Denied => "denied",
            Self::Used => "used",
            Self::Expired => "expired",
        }
    }
}

/// An `approve` rule, as it stood when the call was held.
#[derive(Serialize, Deserialize)]
pub struct Requirement {
    pub rule: String,
    /// With none, the subject approves.
    pub approvers: Vec<Qualified>,
}

/// It is stored as JSON, so a new field needs a default.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub identity: Identity,
    pub method: String,
    /// As rules name it.
    pub target: String,
    pub declared: Option<String>,
    pub requirements: Vec<Requirement>,
}

#[derive(Serialize)]
pub struct Vote {
    pub rule: String,
    pub approver: String,
    pub approves: bool,
    pub note: Option<String>,
    pub at: Timestamp,
}

pub struct Approval {
    pub id: String,
    pub request: Request,
    pub state: ApprovalState,
    pub votes: Vec<Vote>,
    /// The one that used it.
    pub call: Option<String>,
    pub created: Timestamp,
    pub expires: Timestamp,
}

pub enum Asking {
    New(Approval),
    Known(Approval),
    TooMany,
}

/// One person's decision.
pub struct Ballot<'a> {
    pub approver: &'a str,
    pub approves: bool,
    pub note: Option<&'a str>,
    /// Until when the approval and its arguments are then kept.
    pub kept: Timestamp,
}

type Row =
    (String, String, String, String, Option<String>, String, String, Option<String>, i64, i64, i64);

async fn read(database: &mut AnyConnection, row: Row) -> Result<Approval> {
    use ApprovalState::*;
    let (id, _, _, _, _, request, state, call, created, expires, _) = row;
    let state =
        match [Pending, Approved, Denied, Used].into_iter().find(|known| known.as_str() == state) {
            Some(Pending | Approved) if expires <= now() => Expired,
            state => state.ok_or(StoreError::Damaged("approval"))?,
        };
    let select = "SELECT rule, approver, approves, note, at FROM votes WHERE approval = $1 ORDER BY at, rule";
    let votes: Vec<(_, _, i64, _, _)> =
        sqlx::query_as(select).bind(&id).fetch_all(database).await?;
    let vote = |(rule, approver, approves, note, at)| {
        Ok(Vote { rule, approver, approves: approves == 1, note, at: time(at)? })
    };
    Ok(Approval {
        request: serde_json::from_str(&request).map_err(|_| StoreError::Damaged("approval"))?,
        votes: votes.into_iter().map(vote).collect::<Result<_>>()?,
        created: time(created)?,
        expires: time(expires)?,
        id,
        state,
        call,
    })
}

async fn one(
    database: &mut AnyConnection,
    select: &'static str,
    key: &str,
) -> Result<Option<Approval>> {
    match sqlx::query_as(select).bind(key).bind(now()).fetch_optional(&mut *database).await? {
        Some(row) => read(database, row).await.map(Some),
        None => Ok(None),
    }
}

const BY_ID: &str = "SELECT * FROM approvals WHERE id = $1 AND kept > $2";
const STANDING: &str =
    "SELECT * FROM approvals WHERE binding = $1 AND expires > $2 AND state <> 'used'";

impl Store {
    pub async fn approval(&self, id: &str) -> Result<Option<Approval>> {
        one(&mut *self.pool.acquire().await?, BY_ID, id).await
    }

    /// The one that is pending, approved or denied for this very call.
    pub async fn standing_approval(&self, binding: &str) -> Result<Option<Approval>> {
        one(&mut *self.pool.acquire().await?, STANDING, binding).await
    }

    /// Oldest first. Without `all`, only those that are pending.
    pub async fn approvals(&self, all: bool) -> Result<Vec<Approval>> {
        let select = match all {
            true => "SELECT * FROM approvals WHERE kept > $1 ORDER BY +created",
            false => {
                "SELECT * FROM approvals WHERE expires > $1 AND state = 'pending' ORDER BY +created"
            }
        };
        let (mut database, mut found) = (self.pool.acquire().await?, Vec::new());
        for row in sqlx::query_as(select).bind(now()).fetch_all(&mut *database).await? {
            found.push(read(&mut database, row).await?);
        }
        Ok(found)
    }

    /// Makes a request, unless one stands. It takes its id and its expiry from `held`.
    pub async fn ask_approval(
        &self,
        binding: &str,
        request: Request,
        held: &Sealed,
        most_pending: usize,
    ) -> Result<Asking> {
        let mut transaction = self.write().await?;
        if let Some(known) = one(&mut transaction, STANDING, binding).await? {
            return Ok(Asking::Known(known));
        }
        let (requester, workspace, created) =
            (request.identity.principal.name(), request.identity.workspace.as_str(), now());
        let count = "SELECT count(*) FROM approvals WHERE expires > $1 AND state = 'pending' AND requester = $2 AND workspace = $3";
        let pending: i64 = sqlx::query_scalar(count)
            .bind(created)
            .bind(requester)
            .bind(workspace)
            .fetch_one(&mut *transaction)
            .await?;
        if pending >= most_pending as i64 {
            return Ok(Asking::TooMany);
        }
        let text = serde_json::to_string(&request).map_err(|_| StoreError::Damaged("approval"))?;
        let insert = sqlx::query(
            "INSERT INTO approvals VALUES ($1, $2, $3, $4, $5, $6, 'pending', NULL, $7, $8, $8)",
        );
        let insert = insert
            .bind(&held.id)
            .bind(binding)
            .bind(requester)
            .bind(workspace)
            .bind(request.identity.context.as_ref().map(Name::as_str))
            .bind(text);
        insert.bind(created).bind(held.expires.as_microsecond()).execute(&mut *transaction).await?;
        crate::records::put(&mut transaction, held).await?;
        transaction.commit().await?;
        Ok(Asking::New(Approval {
            id: held.id.clone(),
            request,
            state: ApprovalState::Pending,
            votes: Vec::new(),
            call: None,
            created: time(created)?,
            expires: held.expires,
        }))
    }

    /// Decides the open requirements that `may` admits, and names their rules. One denial ends the
    /// request, and it is approved when none is left open. `None` if there was none to decide.
    pub async fn vote(
        &self,
        id: &str,
        ballot: &Ballot<'_>,
        may: impl Fn(&Requirement) -> bool,
    ) -> Result<Option<(Approval, Vec<String>)>> {
        let mut transaction = self.write().await?;
        let Some(approval) = one(&mut transaction, BY_ID, id).await? else { return Ok(None) };
        let rules: Vec<_> =
            approval.open().filter(|open| may(open)).map(|open| open.rule.clone()).collect();
        let state = match ballot.approves {
            _ if rules.is_empty() => return Ok(None),
            true if rules.len() == approval.open().count() => ApprovalState::Approved,
            true => ApprovalState::Pending,
            false => ApprovalState::Denied,
        };
        for rule in &rules {
            let insert = sqlx::query("INSERT INTO votes VALUES ($1, $2, $3, $4, $5, $6)")
                .bind(id)
                .bind(rule);
            let insert =
                insert.bind(ballot.approver).bind(i64::from(ballot.approves)).bind(ballot.note);
            insert.bind(now()).execute(&mut *transaction).await?;
        }
        let kept = ballot.kept.max(approval.expires).as_microsecond();
        for (update, word) in [
            ("UPDATE approvals SET kept = $1, state = $2 WHERE id = $3", state.as_str()),
            ("UPDATE records SET expires = $1 WHERE kind = $2 AND id = $3", HELD),
        ] {
            sqlx::query(update).bind(kept).bind(word).bind(id).execute(&mut *transaction).await?;
        }
        next_change(&mut transaction).await?;
        let decided = one(&mut transaction, BY_ID, id).await?;
        transaction.commit().await?;
        Ok(decided.map(|decided| (decided, rules)))
    }
}

impl Approval {
    /// The requirements that still wait for somebody.
    pub fn open(&self) -> impl Iterator<Item = &Requirement> {
        let waits = |one: &&Requirement| {
            self.state == ApprovalState::Pending
                && self.votes.iter().all(|vote| vote.rule != one.rule)
        };
        self.request.requirements.iter().filter(waits)
    }
}

/// False unless it is approved, unused and in time.
pub(crate) async fn spend(database: &mut AnyConnection, id: &str, call: &str) -> Result<bool> {
    let update = "UPDATE approvals SET state = 'used', call = $1 WHERE id = $2 AND state = 'approved' AND expires > $3";
    Ok(sqlx::query(update).bind(call).bind(id).bind(now()).execute(database).await?.rows_affected()
        == 1)
}

/// Ends the unused approvals of a subject, a context or both. A subject alone loses those that they
/// gave too.
pub(crate) async fn withdraw(
    database: &mut AnyConnection,
    subject: Option<&str>,
    context: Option<&str>,
    workspace: &str,
) -> Result<()> {
    let update = "UPDATE approvals SET expires = $1
        WHERE expires > $1 AND state IN ('pending', 'approved') AND $2 IN ('', workspace)
        AND ($3 IS NULL OR context = $3) AND ($4 IS NULL OR requester = $4
            OR ($3 IS NULL AND EXISTS (SELECT 1 FROM votes WHERE approval = id AND approver = $4)))";
    sqlx::query(update)
        .bind(now())
        .bind(workspace)
        .bind(context)
        .bind(subject)
        .execute(database)
        .await?;
    Ok(())
}
