//! People in a browser: signing in, authorizing MCP clients, and linking their own accounts.

mod authority;
mod clients;
mod connections;
mod discovery;
mod grants;
mod history;
mod keeper;
mod overview;
mod sessions;
mod sign_in;
mod tokens;
mod trouble;

use perpro_core::Identity;
use perpro_evidence::{Asker, Durability, Kind, Log, Record, Unrecorded};

pub use authority::{Callback, Departure};
pub use clients::{Clients, OAuthClient};
pub(crate) use connections::LINK_TOOL;
pub use connections::{Linking, Offer};
pub use discovery::OAuthSettings;
pub use grants::{Authorization, AuthorizationRequest, Granted};
pub use history::{History, MOST_RESULTS};
pub(crate) use keeper::Keeping;
pub use overview::{Account, Overview};
pub(crate) use sessions::make_link;
pub use sessions::{SESSION_LIFETIME, Visitor};
pub use sign_in::{Arrival, Login};
pub use trouble::Trouble;

/// Records what a person did, about the upstream, client or dispatcher that `detail` names.
pub(crate) async fn record(
    log: &Log,
    identity: &Identity,
    cause: &str,
    detail: &str,
) -> Result<(), Unrecorded> {
    let asker = Asker::of(identity);
    let record = Record {
        kind: Kind::Account,
        asker,
        cause: Some(cause),
        detail: Some(detail),
        ..Record::default()
    };
    log.append(&record, Durability::Disk).await.map(drop)
}
