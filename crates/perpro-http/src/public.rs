//! Keeps a URL that a stranger chose from leading into the gateway's own network.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper_util::client::legacy::connect::dns::Name;

/// Special ranges, each as its first address and the length of its prefix.
const SPECIAL: [([u8; 4], u32); 14] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    // Azure's host agent.
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => !SPECIAL.iter().any(|(start, bits)| {
            (address.to_bits() ^ Ipv4Addr::from(*start).to_bits()) >> (32 - bits) == 0
        }),
        // Global unicast, without the ranges that carry an IPv4 address or are for examples.
        IpAddr::V6(address) => match address.segments() {
            [0x2001, 0..0x200 | 0xdb8, ..] | [0x2002, ..] => false,
            [first, ..] => first >> 13 == 1,
        },
    }
}

/// The connection goes to the addresses that were checked, so a name cannot change in between.
#[derive(Clone, Copy)]
pub(crate) struct Resolver {
    pub(crate) only_public: bool,
}

impl tower_service::Service<Name> for Resolver {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let resolver = *self;
        Box::pin(async move { Ok(resolver.find(name.as_str()).await?.into_iter()) })
    }
}

impl Resolver {
    pub(crate) async fn find(self, name: &str) -> io::Result<Vec<SocketAddr>> {
        let found: Vec<_> = tokio::net::lookup_host((name, 0)).await?.collect();
        match self.only_public && !found.iter().all(|address| is_public(address.ip())) {
            true => Err(io::Error::other("the name leads to a private address")),
            false => Ok(found),
        }
    }
}
