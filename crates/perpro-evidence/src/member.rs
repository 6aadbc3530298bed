//! How each type in a record is written. Keys, digests and ids are not searched for escapes.

use perpro_core::{Access, Digest, Id, Name, Posture, Qualified, RefusalCode};
use perpro_wire::write_string;
use serde_json::value::RawValue;

use crate::{Keyed, Kind, Outcome, Verdict, Write};

pub(crate) trait Member {
    fn write(&self, out: &mut Vec<u8>);
}

/// Writes those of these fields that are present, each after a comma.
macro_rules! members {
    ($out:ident, $holder:ident, $($field:ident)*) => {
        $(if let Some(value) = &$holder.$field {
            $out.extend_from_slice(concat!(",\"", stringify!($field), "\":").as_bytes());
            Member::write(value, $out);
        })*
    };
}
pub(crate) use members;

macro_rules! written {
    ($($type:ty),* => |$value:ident, $out:ident| $how:expr) => {
        $(impl Member for $type {
            fn write(&self, $out: &mut Vec<u8>) {
                let $value = self;
                $how
            }
        })*
    };
}

fn quoted(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    write(out);
    out.push(b'"');
}

written!(&str => |text, out| write_string(out, text));
written!(&Name, &Qualified, Access, Posture, Outcome => |word, out| write_string(out, word.as_str()));
written!(Digest, Keyed => |digest, out| quoted(out, |out| out.extend_from_slice(digest.hex().as_bytes())));
written!(Id => |id, out| quoted(out, |out| Id::write(*id, out)));
// The target is memory, so this cannot fail.
written!(
    bool, u32, u64, uuid::Uuid, Kind, Verdict, Write, RefusalCode, &RawValue, &[String], &[Keyed],
    &[Qualified] => |value, out| drop(serde_json::to_writer(out, value))
);
