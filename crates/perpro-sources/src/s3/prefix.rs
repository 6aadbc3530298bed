//! The part of a bucket that a workspace is kept in, by the tools and by the store.

use std::sync::Arc;

use perpro_broker::SessionPolicy;
use perpro_core::Name;
use perpro_settings::Field;
use serde_json::json;

const WORKSPACE: &str = "{workspace}";

#[derive(Clone, Default)]
pub(super) struct Prefix(String);

/// Whether no store or proxy could read this as leading somewhere else. The last segment may be
/// empty, as in a folder's marker.
pub(super) fn is_plain(key: &str) -> bool {
    let mut segments = key.split('/');
    let leads_away = |segment: &str| matches!(segment.trim(), "." | "..");
    !key.contains(|c: char| c == '\\' || c.is_control())
        && !segments.next_back().is_some_and(leads_away)
        && !segments.any(|segment| segment.is_empty() || leads_away(segment))
}

impl Prefix {
    pub(super) fn read(field: &Field<'_>, workspaces: &[Name]) -> Option<Self> {
        let prefix = Self(field.text()?.to_owned());
        if !prefix.0.ends_with('/') {
            return field
                .reject("it would also cover keys that merely start like it", "end it with /");
        }
        for workspace in workspaces {
            // A policy reads these as wildcards and variables.
            let (own, nests) = (
                prefix.of(workspace),
                prefix.0.contains(WORKSPACE) && workspace.as_str().contains('/'),
            );
            if nests || !is_plain(&own) || own.contains(['*', '?', '$', '{', '}']) {
                return field.reject(
                    format_args!("`{own}` cannot be a workspace's prefix"),
                    "use plain folder names, and {workspace} for the caller's",
                );
            }
        }
        Some(prefix)
    }

    pub(super) fn of(&self, workspace: &Name) -> String {
        self.0.replace(WORKSPACE, workspace.as_str())
    }

    pub(super) fn policy(&self, bucket: &str, on_aws: bool) -> Option<SessionPolicy> {
        let (prefix, bucket) = (
            Some(self.clone()).filter(|prefix| !prefix.0.is_empty())?,
            format!("arn:aws:s3:::{bucket}"),
        );
        Some(Arc::new(move |workspace| {
            let within = prefix.of(workspace) + "*";
            let mut statements = vec![
                json!({ "Effect": "Allow", "Action": ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"], "Resource": [format!("{bucket}/{within}")] }),
                json!({ "Effect": "Allow", "Action": ["s3:ListBucket"], "Resource": [bucket], "Condition": { "StringLike": { "s3:prefix": [within] } } }),
            ];
            // A session policy only narrows. Without this it would take encrypted objects from the role.
            statements.extend(on_aws.then(|| json!({ "Effect": "Allow", "Action": ["kms:Decrypt", "kms:GenerateDataKey"], "Resource": "*" })));
            json!({ "Version": "2012-10-17", "Statement": statements }).to_string()
        }))
    }
}
