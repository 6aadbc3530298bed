//! What must not compile. A test builds each case, and expects the error that is named beside it.
#![allow(unused)]

use perpro_core::Secret;
use perpro_identity::Caller;

use super::approve::Cleared;
use super::commit::{Brokered, Committed};
use super::*;

#[cfg(misuse = "types")]
fn skipped_steps(asked: &Asked, permit: Permit<'_>, brokered: Brokered<'_, '_>, method: Method) {
    Flight::dispatch(permit, method, &Default::default()); // E0308
    Flight::dispatch(brokered, method, &Default::default()); // E0308
    permit.broker(Instant::now()); // E0599
    let _ = perpro_evidence::Written(()); // E0423
}

#[cfg(misuse = "types")]
fn callers_from_nowhere(json: &str, identity: perpro_core::Identity) {
    serde_json::from_str::<Caller>(json); // E0277
    Caller::from(identity); // E0308
    Caller::default(); // E0599
    let _ = Caller::new; // E0624
    let _ = Caller(todo!()); // E0423
}

#[cfg(misuse = "types")]
fn secrets_in_the_open(secret: Secret) {
    println!("{secret}"); // E0277
    serde_json::to_string(&secret); // E0277
}

#[cfg(misuse = "fields")]
fn forged_proofs<'a>(permit: &'a Permit<'a>, other: Permit<'a>, committed: Committed<'a>) {
    let _ = Permit { holds: Vec::new(), ..other }; // E0451
    let _ = Cleared { permit, approval: None }; // E0451
    let _ = Committed { held: false, ..committed }; // E0451
}
