//! What is measured.

use clap::ValueEnum;

use crate::catalog::{READ_TOOL, WRITE_TOOL};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Name {
    Read,
    Chain,
    Minted,
    OldClient,
    Write,
    Large,
    List,
    BadSignature,
    ReadLatency,
    WriteLatency,
    Memory,
}

#[derive(Clone, Copy)]
pub(crate) struct Workload {
    pub(crate) title: &'static str,
    pub(crate) action: Action,
    pub(crate) client: Client,
    /// How many token exchanges lead to the credential. With none, it is an assertion.
    pub(crate) hops: u32,
    pub(crate) connections: u32,
    pub(crate) figure: Figure,
    /// The most that the figure should be, as a multiple of nginx's or of one sync.
    pub(crate) target: f64,
    pub(crate) with_fastmcp: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Action {
    Call { tool: &'static str, argument_bytes: usize },
    List,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Client {
    /// 2026-07-28, with a JWT.
    Current,
    /// 2026-07-28, with a token that the gateway minted.
    Minted,
    /// 2025-11-25, with a JWT and a session.
    Old,
    /// 2026-07-28, with a JWT whose signature is wrong in a new way each time.
    BadSignature,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Figure {
    Cpu,
    Latency,
    LatencyBesideSync,
    Memory,
}

impl Name {
    pub(crate) fn workload(self) -> Workload {
        let read = Workload {
            title: "Small read call (200 B), 64 connections",
            action: Action::Call { tool: READ_TOOL, argument_bytes: 200 },
            client: Client::Current,
            hops: 0,
            connections: 64,
            figure: Figure::Cpu,
            target: 2.0,
            with_fastmcp: false,
        };
        let write = Workload {
            title: "Small write call, 256 connections",
            action: Action::Call { tool: WRITE_TOOL, argument_bytes: 200 },
            connections: 256,
            target: 2.5,
            ..read
        };
        match self {
            Self::Read => Workload { with_fastmcp: true, ..read },
            Self::Chain => Workload {
                title: "Small read call, warm three-hop chain",
                hops: 3,
                target: 2.2,
                ..read
            },
            Self::Minted => Workload {
                title: "Small read call, minted token",
                client: Client::Minted,
                target: 2.2,
                ..read
            },
            Self::OldClient => Workload {
                title: "Small read call, older client",
                client: Client::Old,
                target: 2.2,
                ..read
            },
            Self::Write => write,
            Self::Large => Workload {
                title: "64 KiB each way, 16 connections",
                action: Action::Call { tool: READ_TOOL, argument_bytes: 64 * 1024 },
                target: 2.5,
                connections: 16,
                ..read
            },
            Self::List => Workload {
                title: "List 500 tools, half of them hidden",
                action: Action::List,
                target: 1.0,
                connections: 16,
                ..read
            },
            Self::BadSignature => Workload {
                title: "Bad signature, a new token each time",
                client: Client::BadSignature,
                ..read
            },
            Self::ReadLatency => Workload {
                title: "One connection, read call",
                connections: 1,
                figure: Figure::Latency,
                target: 1.2,
                ..read
            },
            Self::WriteLatency => Workload {
                title: "One connection, write call",
                connections: 1,
                figure: Figure::LatencyBesideSync,
                target: 1.2,
                ..write
            },
            Self::Memory => Workload { title: "Memory", figure: Figure::Memory, ..read },
        }
    }
}

impl Workload {
    /// The path at which the upstream serves the catalog that this workload needs.
    pub(crate) fn upstream_path(&self) -> &'static str {
        match self.action {
            Action::Call { .. } => crate::upstream::SMALL_PATH,
            Action::List => crate::upstream::LARGE_PATH,
        }
    }
}
