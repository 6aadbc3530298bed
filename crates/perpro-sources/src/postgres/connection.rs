//! Messages to and from one server process.
//!
//! This uses tokio-postgres's codec and not its client, which asks for every value in binary and
//! holds a row of any size in memory.

use std::io;

use bytes::{Buf, BytesMut};
use fallible_iterator::FallibleIterator;
use futures_util::FutureExt;
use postgres_protocol::message::backend::{DATA_ROW_TAG, ErrorResponseBody, Header, Message};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Of any message but a row.
const LARGEST_MESSAGE: usize = 1 << 20;
const READ_AHEAD: usize = 16 << 10;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) struct Connection {
    stream: Box<dyn Stream>,
    input: BytesMut,
    pub(super) output: BytesMut,
    /// The process and its key.
    pub(super) backend: (i32, i32),
    /// Whether all that was sent has been answered, but for a reset.
    pub(super) reusable: bool,
    /// Whether a statement may be running, which closing the socket would not stop at once.
    pub(super) busy: bool,
    /// Answers to the reset that are yet to be read.
    owed: u8,
}

/// What the server said against something.
#[derive(Default)]
pub(super) struct Complaint {
    pub(super) code: String,
    pub(super) text: String,
    pub(super) fatal: bool,
}

impl Complaint {
    pub(super) fn read(body: &ErrorResponseBody) -> io::Result<Self> {
        body.fields().fold(Self::default(), |mut complaint, field| {
            let value = String::from_utf8_lossy(field.value_bytes());
            match field.type_() {
                b'C' => complaint.code = value.into(),
                b'V' => complaint.fatal = value != "ERROR",
                b'M' => complaint.text.insert_str(0, &value),
                b'D' | b'H' => complaint.text.extend(["\n", &value]),
                _ => {}
            }
            Ok(complaint)
        })
    }
}

impl Connection {
    pub(super) fn new(stream: Box<dyn Stream>) -> Self {
        Self {
            stream,
            input: BytesMut::new(),
            output: BytesMut::new(),
            backend: (0, 0),
            reusable: false,
            busy: false,
            owed: 0,
        }
    }

    pub(super) async fn send(&mut self) -> io::Result<()> {
        self.stream.write_all(&std::mem::take(&mut self.output)).await?;
        self.stream.flush().await
    }

    async fn fill(&mut self) -> io::Result<()> {
        self.input.reserve(READ_AHEAD);
        match self.stream.read_buf(&mut self.input).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    /// `None` for a row of more than `room` bytes, which is read past and never held.
    pub(super) async fn next_within(&mut self, room: usize) -> io::Result<Option<Message>> {
        loop {
            if let Some(header) = Header::parse(&self.input)? {
                let (is_row, mut left) =
                    (header.tag() == DATA_ROW_TAG, header.len().unsigned_abs() as usize + 1);
                if is_row && left > room {
                    while left > self.input.len() {
                        left -= self.input.len();
                        self.input.clear();
                        self.fill().await?;
                    }
                    self.input.advance(left);
                    return Ok(None);
                }
                if !is_row && left > LARGEST_MESSAGE {
                    return Err(io::ErrorKind::FileTooLarge.into());
                }
                match Message::parse(&mut self.input)? {
                    Some(
                        Message::NoticeResponse(_)
                        | Message::NotificationResponse(_)
                        | Message::ParameterStatus(_),
                    ) => continue,
                    Some(message) => return Ok(Some(message)),
                    None => {}
                }
            }
            self.fill().await?;
        }
    }

    pub(super) async fn next(&mut self) -> io::Result<Message> {
        self.next_within(LARGEST_MESSAGE)
            .await?
            .ok_or_else(|| io::Error::other("it sent a row that was not asked for"))
    }

    /// Reads up to the end of one batch, and gives the error in it, if any.
    pub(super) async fn until_ready(
        &mut self,
        mut each: impl FnMut(Message),
    ) -> io::Result<Option<Complaint>> {
        let mut complaint = None;
        loop {
            match self.next().await? {
                Message::ReadyForQuery(_) => return Ok(complaint),
                Message::ErrorResponse(body) => complaint = Some(Complaint::read(&body)?),
                message => each(message),
            }
        }
    }

    /// The first value that a statement of the gateway's own gives.
    pub(super) async fn value(&mut self, sql: &str) -> io::Result<Option<String>> {
        frontend::query(sql, &mut self.output)?;
        self.send().await?;
        let mut value = None;
        self.until_ready(|message| {
            if let Message::DataRow(row) = message {
                let range = row.ranges().next().ok().flatten().flatten();
                value = range
                    .and_then(|range| row.buffer().get(range))
                    .map(|text| String::from_utf8_lossy(text).into_owned());
            }
        })
        .await?;
        Ok(value)
    }

    /// Queues what leaves nothing of a call in the session. Nobody waits for that until the next.
    pub(super) fn reset(&mut self, in_transaction: bool) -> io::Result<()> {
        for sql in in_transaction.then_some("ROLLBACK").into_iter().chain(["DISCARD ALL"]) {
            frontend::query(sql, &mut self.output)?;
            self.owed += 1;
        }
        Ok(())
    }

    /// Whether the reset has succeeded, and the server has not hung up since.
    pub(super) async fn is_fresh(&mut self) -> bool {
        for _ in 0..std::mem::take(&mut self.owed) {
            if !matches!(self.until_ready(drop).await, Ok(None)) {
                return false;
            }
        }
        self.input.is_empty() && self.fill().now_or_never().is_none()
    }

    /// Ends when the server's process has.
    pub(super) async fn close(mut self) {
        self.output.clear();
        frontend::terminate(&mut self.output);
        let _ = self.send().await;
        while self.fill().await.is_ok() {
            self.input.clear();
        }
    }
}
