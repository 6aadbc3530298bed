//! One statement in a transaction of its own, and its result as JSON.

use std::fmt::Write;
use std::io;

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use perpro_upstream::{Call, Fault};
use postgres_protocol::IsNull;
use postgres_protocol::message::backend::{DataRowBody, Message, RowDescriptionBody};
use postgres_protocol::message::frontend;
use postgres_types::Type;
use serde_json::json;
use serde_json::value::RawValue;

use super::connection::{Complaint, Connection};
use super::login::Server;
use super::values;
use crate::tool::{Failure, cancelled, told};

const COMMIT_PATIENCE: std::time::Duration = std::time::Duration::from_secs(30);

#[derive(Clone, Copy)]
pub(super) struct Caps {
    pub(super) rows: usize,
    pub(super) bytes: usize,
}

pub(super) struct Statement<'a> {
    pub(super) server: &'a Server,
    pub(super) sql: &'a str,
    pub(super) params: &'a [Box<RawValue>],
    pub(super) writes: bool,
    pub(super) caps: Caps,
}

/// Until the commit is sent, a connection that breaks has changed nothing.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() { io::ErrorKind::FileTooLarge => Self::Told("PostgreSQL answered with a message of more than 1 MiB, most likely an error that quotes a long value.".into()), _ => Fault::not_run("connection_lost", error).into() }
    }
}

impl From<Complaint> for Failure {
    fn from(Complaint { code, text, fatal }: Complaint) -> Self {
        match fatal {
            true => Fault::not_run(
                "connection_lost",
                format_args!("it ended the connection with {code}"),
            )
            .into(),
            false => Self::Told(format!("PostgreSQL refused the statement ({code}): {text}")),
        }
    }
}

/// The extended protocol takes one statement only, and values never become part of it.
fn queue(out: &mut BytesMut, sql: &str, values: &[Option<String>]) -> Result<(), Failure> {
    let write = |value: &Option<String>, out: &mut BytesMut| {
        Ok(value.as_ref().map_or(IsNull::Yes, |text| {
            out.extend_from_slice(text.as_bytes());
            IsNull::No
        }))
    };
    let queued = frontend::parse("", sql, [], out).is_ok()
        && frontend::bind("", "", [], values, write, [], out).is_ok();
    if queued {
        Ok(())
    } else {
        told("The statement holds a NUL character, or has too many parameters.")
    }
}

/// The built-in type that a domain comes down to.
async fn base_type(connection: &mut Connection, mut oid: u32) -> io::Result<Option<Type>> {
    while oid != 0 && Type::from_oid(oid).is_none() {
        let base = connection.value(&format!("SELECT typbasetype FROM pg_catalog.pg_type WHERE oid OPERATOR(pg_catalog.=) {oid}::pg_catalog.oid")).await?;
        oid = base.and_then(|base| base.parse().ok()).unwrap_or(0);
    }
    Ok(Type::from_oid(oid))
}

impl Statement<'_> {
    /// The end of the result's text, and the number of its rows.
    pub(super) async fn run(
        &self,
        connection: &mut Connection,
        call: &mut Call,
    ) -> Result<(String, usize), Failure> {
        (connection.reusable, connection.busy) = (false, true);
        let stop = call.cancelled.clone();
        let result =
            stop.run_until_cancelled(self.execute(connection, call)).await.ok_or_else(cancelled)?;
        if !self.writes || connection.busy {
            return result;
        }
        let commits = result.is_ok() && !stop.is_cancelled();
        if commits {
            frontend::query("COMMIT", &mut connection.output)?;
        }
        connection.reset(!commits)?;
        if !commits {
            connection.reusable = connection.send().await.is_ok();
            return result.and(Err(cancelled()));
        }
        (connection.reusable, connection.busy) = (false, true);
        let backend = connection.backend;
        // A commit can run triggers and cursors. Even when it is cancelled, only its answer tells how it ended.
        let give_up = async {
            stop.cancelled().await;
            self.server.cancel(backend).await;
            tokio::time::sleep(COMMIT_PATIENCE).await;
        };
        let ended = tokio::select! {
        ended = async { connection.send().await?; connection.until_ready(drop).await } => ended,
        () = give_up => Err(io::ErrorKind::TimedOut.into()), };
        let complaint = ended.map_err(|error| Fault::unknown("connection_lost", error))?;
        (connection.reusable, connection.busy) = (!stop.is_cancelled(), false);
        match complaint {
            Some(complaint) if stop.is_cancelled() && complaint.code == "57014" => Err(cancelled()),
            Some(complaint) => Err(complaint.into()),
            None => result,
        }
    }

    /// A string or an array may be meant as JSON, and only the statement can say which.
    async fn values(&self, connection: &mut Connection) -> Result<Vec<Option<String>>, Failure> {
        let mut types = Vec::new();
        if self.params.iter().any(|param| param.get().starts_with(['[', '"']))
            && frontend::parse("", self.sql, [], &mut connection.output).is_ok()
        {
            frontend::describe(b'S', "", &mut connection.output)?;
            frontend::sync(&mut connection.output);
            connection.send().await?;
            // A mistake in it is met again, and reported, when it runs.
            connection
                .until_ready(|message| {
                    if let Message::ParameterDescription(body) = message {
                        types = body.parameters().collect().unwrap_or_default();
                    }
                })
                .await?;
        }
        let mut kinds = Vec::new();
        for oid in types {
            kinds.push(base_type(connection, oid).await?);
        }
        let kinds = kinds.into_iter().chain(std::iter::repeat(None));
        Ok(self
            .params
            .iter()
            .zip(kinds)
            .map(|(param, kind)| values::parameter(param, kind.as_ref()))
            .collect())
    }

    async fn execute(
        &self,
        connection: &mut Connection,
        call: &mut Call,
    ) -> Result<(String, usize), Failure> {
        let values = self.values(connection).await?;
        let out = &mut connection.output;
        queue(out, if self.writes { "BEGIN" } else { "BEGIN READ ONLY" }, &[])?;
        frontend::execute("", 0, out)?;
        queue(out, self.sql, &values)?;
        frontend::describe(b'P', "", out)?;
        // A write runs to its end, whatever is shown of its rows.
        frontend::execute("", if self.writes { 0 } else { self.caps.rows as i32 + 1 }, out)?;
        frontend::sync(out);
        if !self.writes {
            connection.reset(true)?;
        }
        connection.send().await?;

        let (mut table, mut complaint) = (Table::new(self.caps), None);
        loop {
            // A value takes four bytes more in a message than it must in JSON.
            match connection.next_within(table.room + 4 * table.types.len() + 7).await? {
                Some(Message::RowDescription(columns)) => table.describe(&columns)?,
                Some(Message::DataRow(row)) => {
                    table.add(&row)?;
                    if !self.writes {
                        call.spill(&mut table.text).await;
                    }
                }
                None => {
                    _ = table.cut.get_or_insert(if table.rows < self.caps.rows {
                        "max_bytes"
                    } else {
                        "max_rows"
                    })
                }
                Some(Message::CommandComplete(body)) => table.tag = body.tag()?.to_owned(),
                Some(Message::ErrorResponse(body)) => complaint = Some(Complaint::read(&body)?),
                Some(Message::CopyInResponse(_) | Message::CopyOutResponse(_)) => {
                    return told(
                        "COPY to or from the client cannot be used. Use SELECT or INSERT.",
                    );
                }
                Some(Message::ReadyForQuery(_)) => {
                    (connection.busy, connection.reusable) = (false, true);
                    break;
                }
                Some(_) => {}
            }
            // The rest is not waited for: the statement is cancelled with its connection.
            if complaint.as_ref().is_some_and(|complaint| complaint.fatal)
                || (!self.writes && table.cut == Some("max_bytes"))
            {
                break;
            }
        }
        if table.tag == "ROLLBACK" {
            return told(
                "Each call is a transaction of its own, so there is nothing to roll back.",
            );
        }
        complaint.map_or_else(|| Ok(table.finish(self.writes)), |complaint| Err(complaint.into()))
    }
}

struct Table {
    /// What has not been sent ahead.
    text: String,
    types: Vec<Option<Type>>,
    rows: usize,
    most_rows: usize,
    /// The bytes that are left.
    room: usize,
    /// The cap that was reached.
    cut: Option<&'static str>,
    tag: String,
}

impl Table {
    fn new(caps: Caps) -> Self {
        let (types, rows, cut, tag) = Default::default();
        Self {
            text: r#"{"columns":[],"rows":["#.into(),
            most_rows: caps.rows,
            room: caps.bytes,
            types,
            rows,
            cut,
            tag,
        }
    }

    fn describe(&mut self, body: &RowDescriptionBody) -> io::Result<()> {
        let columns: Vec<_> = body
            .fields()
            .map(|field| {
                let known = Type::from_oid(field.type_oid());
                let column =
                    json!({ "name": field.name(), "type": known.as_ref().map(values::type_name) });
                self.types.push(known);
                Ok(column)
            })
            .collect()?;
        self.text = format!(r#"{{"columns":{},"rows":["#, json!(columns));
        Ok(())
    }

    fn add(&mut self, row: &DataRowBody) -> Result<(), Failure> {
        if self.cut.is_some() || self.rows == self.most_rows {
            self.cut.get_or_insert("max_rows");
            return Ok(());
        }
        let (start, mut ranges) = (self.text.len(), row.ranges());
        self.text.push_str(if self.rows == 0 { "[" } else { ",[" });
        for (place, kind) in self.types.iter().enumerate() {
            self.text.extend((place > 0).then_some(','));
            match ranges
                .next()?
                .flatten()
                .and_then(|range| row.buffer().get(range))
                .map(str::from_utf8)
            {
                None => self.text.push_str("null"),
                Some(Ok(value)) => values::write(&mut self.text, value, kind.as_ref()),
                Some(Err(_)) => return told("A value is not UTF-8. Read it as bytea."),
            }
        }
        self.text.push(']');
        match self.room.checked_sub(self.text.len() - start) {
            Some(room) => (self.room, self.rows) = (room, self.rows + 1),
            None => {
                self.text.truncate(start);
                self.cut = Some("max_bytes");
            }
        }
        Ok(())
    }

    fn finish(mut self, writes: bool) -> (String, usize) {
        let _ =
            write!(self.text, r#"],"row_count":{},"truncated":{}"#, self.rows, self.cut.is_some());
        if let Some(cap) = self.cut {
            let _ = write!(self.text, r#","truncated_by":"{cap}""#);
        }
        if writes {
            let affected = self.tag.rsplit(' ').next().and_then(|count| count.parse::<u64>().ok());
            let _ = write!(
                self.text,
                r#","command":{},"rows_affected":{}"#,
                json!(self.tag),
                json!(affected)
            );
        }
        self.text.push('}');
        (self.text, self.rows)
    }
}
