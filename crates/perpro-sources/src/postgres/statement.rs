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
use super::values;
use crate::tool::{Failure, cancelled, told};

#[derive(Clone, Copy)]
pub(super) struct Caps {
    pub(super) rows: usize,
    pub(super) bytes: usize,
}

pub(super) struct Statement<'a> {
    pub(super) sql: &'a str,
    pub(super) params: &'a [Box<RawValue>],
    pub(super) writes: bool,
    pub(super) caps: Caps,
}

/// Until the commit is sent, a connection that breaks has changed nothing.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Fault::not_run("connection_lost", error).into()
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
        connection.reusable = false;
        connection.reset(!commits)?;
        // From here on nothing interrupts it: the answer is the only way to know.
        let ended = async {
            connection.send().await?;
            if commits { connection.until_ready(drop).await } else { Ok(None) }
        };
        let complaint = ended.await.map_err(|error: io::Error| {
            if commits {
                Fault::unknown("connection_lost", error).into()
            } else {
                Failure::from(error)
            }
        })?;
        connection.reusable = true;
        match (complaint, result) {
            (Some(complaint), _) => Err(complaint.into()),
            (None, Ok(_)) if !commits => Err(cancelled()),
            (None, result) => result,
        }
    }

    /// A JSON array may be meant as an array or as JSON, and only the statement can say which.
    async fn values(&self, connection: &mut Connection) -> Result<Vec<Option<String>>, Failure> {
        let mut types = Vec::new();
        if self.params.iter().any(|param| param.get().starts_with('['))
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
        let kinds = types.into_iter().map(Type::from_oid).chain(std::iter::repeat(None));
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
