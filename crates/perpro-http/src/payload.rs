//! A body that is all there, in parts that need not be joined.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};

#[derive(Clone, Debug, Default)]
pub struct Payload(std::vec::IntoIter<Bytes>);

impl Payload {
    /// What has not been sent.
    pub fn parts(&self) -> &[Bytes] {
        self.0.as_slice()
    }
}

impl From<Vec<Bytes>> for Payload {
    fn from(mut parts: Vec<Bytes>) -> Self {
        parts.retain(|part| !part.is_empty());
        Self(parts.into_iter())
    }
}

impl From<Bytes> for Payload {
    fn from(whole: Bytes) -> Self {
        vec![whole].into()
    }
}

impl From<String> for Payload {
    fn from(whole: String) -> Self {
        Bytes::from(whole).into()
    }
}

impl Body for Payload {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.next().map(|part| Ok(Frame::data(part))))
    }

    fn is_end_stream(&self) -> bool {
        self.parts().is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.parts().iter().map(|part| part.len() as u64).sum())
    }
}
