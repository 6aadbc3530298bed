use std::time::Duration;

use perpro_settings::Field;

use crate::approvals::{Settings, Webhook};

const SECOND: Duration = Duration::from_secs(1);

/// It reads no secret.
pub(super) fn kept(root: &Field<'_>) -> Duration {
    let kept = root.get("approvals").and_then(|table| table.duration("keep", SECOND));
    kept.unwrap_or(Duration::from_hours(90 * 24))
}

pub(super) fn read(root: &Field<'_>, kept: Duration) -> Settings {
    let table = root.get("approvals");
    let table =
        table.as_ref().map(|table| table.only(&["expires", "keep", "max_pending", "webhook"]));
    Settings {
        lifetime: table
            .and_then(|table| table.duration("expires", SECOND))
            .unwrap_or(Duration::from_hours(1)),
        most_pending: table.and_then(|table| table.number("max_pending", 1..=10_000)).unwrap_or(32),
        webhook: table.and_then(|table| webhook(&table.get("webhook")?)),
        kept,
    }
}

fn webhook(field: &Field<'_>) -> Option<Webhook> {
    field.only(&["url", "secret", "format", "insecure_http"]);
    let slack = field
        .get("format")
        .and_then(|format| format.choice(&[("json", false), ("slack", true)]))
        .unwrap_or(false);
    let secret = match slack {
        true => field.get("secret"),
        false => {
            field.need("secret", r#"give a key to sign with, like { env = "WEBHOOK_SECRET" }"#)
        }
    };
    let (secret, url) =
        (secret.and_then(|secret| secret.secret()), field.need("url", "say where to post")?);
    Some(Webhook {
        address: url.address(url.text_or_secret()?.0.expose(), field.flag("insecure_http"))?,
        secret,
        slack,
    })
}
