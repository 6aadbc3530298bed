use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body;

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the body is larger than {0} bytes")]
    TooLarge(usize),
    #[error("the caller has too many large requests under way")]
    NoRoom,
    #[error("the connection broke before the body ended")]
    Broken,
}

/// Reads a whole body, and none of one that announces more than `limit` bytes.
pub async fn read_body(body: impl Body<Data = Bytes>, limit: usize) -> Result<Bytes, BodyError> {
    read_body_while(body, limit, |_| true).await
}

/// `has_room` is asked for each size that it grows to.
pub async fn read_body_while(
    body: impl Body<Data = Bytes>,
    limit: usize,
    mut has_room: impl FnMut(usize) -> bool,
) -> Result<Bytes, BodyError> {
    let announced = body.size_hint().lower().try_into().ok().filter(|size| *size <= limit);
    let announced: usize = announced.ok_or(BodyError::TooLarge(limit))?;
    // Most bodies come in one piece, which is not copied.
    let (mut body, mut first, mut joined) = (std::pin::pin!(body), Bytes::new(), Vec::new());
    while let Some(frame) = body.frame().await.map(|frame| frame.map_err(|_| BodyError::Broken)) {
        let Ok(piece) = frame?.into_data() else { continue };
        match first.len() + joined.len() + piece.len() {
            size if size > limit => return Err(BodyError::TooLarge(limit)),
            size if !has_room(size) => return Err(BodyError::NoRoom),
            size if size == piece.len() => first = piece,
            size => {
                joined.reserve(announced.max(size) - joined.len());
                joined.extend_from_slice(&std::mem::take(&mut first));
                joined.extend_from_slice(&piece);
            }
        }
    }
    Ok(if joined.is_empty() { first } else { joined.into() })
}
