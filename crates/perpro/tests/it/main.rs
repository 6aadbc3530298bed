//! Tests that drive the built binary. They are one program, because each link takes a while.
//! Run them with `scripts/test`, which installs the clients and servers that they use.
#![cfg(test)]

mod approvals;
mod authentication;
mod bridging;
mod browser;
mod catalog;
mod chain_cache;
mod chain_config;
mod chains;
mod commands;
mod config;
mod conformance;
mod connections;
mod console;
mod credentials;
mod delegation;
mod deployment;
mod dispatchers;
mod evidence;
mod faults;
mod fidelity;
mod history;
mod hops;
mod issuers;
mod mandates;
mod operations;
mod ownership;
mod pinning;
mod postgres;
mod revocation;
mod rule_tests;
mod rules;
mod s3;
mod sdks;
mod sign_in;
mod stdio;
mod subscriptions;
mod support;
mod transport;
