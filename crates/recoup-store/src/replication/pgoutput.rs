//! Decodes version 1 of `pgoutput`, as far as an outbox needs it.
//!
//! <https://www.postgresql.org/docs/current/protocol-logicalrep-message-formats.html>

use recoup_core::{Error, Result};
use sqlx_core::bytes::{Buf, Bytes};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Message {
    /// A transaction that is committed, with the position of its commit record.
    Begin {
        commit: u64,
    },
    /// Its end, with the position after that record.
    Commit {
        end: u64,
    },
    /// The names and types of a table's columns, before its first row and after each change.
    Relation {
        table: u32,
        columns: Vec<(Bytes, u32)>,
    },
    Insert {
        table: u32,
        cells: Vec<Option<Bytes>>,
    },
    /// What `pg_logical_emit_message` wrote.
    Note {
        prefix: Bytes,
    },
    /// An update, delete or truncation, or a word about types or origins.
    Other,
}

struct Reader(Bytes);

pub(super) fn decode(bytes: Bytes) -> Result<Message> {
    let mut reader = Reader(bytes);
    reader.message().ok_or_else(|| Error::failed("the server sent a replication message that Recoup cannot read"))
}

/// The cells of a row that a query returned.
pub(super) fn data_row(bytes: Bytes) -> Result<Vec<Option<Bytes>>> {
    let cells = Reader(bytes).list(|reader| match reader.u32()? {
        u32::MAX => Some(None),
        length => reader.take(length as usize).map(Some),
    });
    cells.ok_or_else(|| Error::failed("the server sent a row that Recoup cannot read"))
}

impl Reader {
    fn message(&mut self) -> Option<Message> {
        Some(match self.u8()? {
            b'B' => Message::Begin { commit: self.0.try_get_u64().ok()? },
            b'C' => {
                let _flags_and_commit = self.take(9)?;
                Message::Commit { end: self.0.try_get_u64().ok()? }
            }
            b'R' => {
                let (table, _schema, _name, _identity) = (self.u32()?, self.name()?, self.name()?, self.u8()?);
                Message::Relation { table, columns: self.list(Self::column)? }
            }
            b'I' => {
                let table = self.u32()?;
                self.u8().filter(|tag| *tag == b'N')?;
                Message::Insert { table, cells: self.list(Self::cell)? }
            }
            b'M' => {
                let _flags_and_position = self.take(9)?;
                Message::Note { prefix: self.name()? }
            }
            b'U' | b'D' | b'T' | b'Y' | b'O' => Message::Other,
            _ => return None,
        })
    }

    fn column(&mut self) -> Option<(Bytes, u32)> {
        let (_flags, name, data_type, _modifier) = (self.u8()?, self.name()?, self.u32()?, self.u32()?);
        Some((name, data_type))
    }

    /// An insert holds each value whole, even one that is stored out of line.
    fn cell(&mut self) -> Option<Option<Bytes>> {
        match self.u8()? {
            b'n' => Some(None),
            b't' => self.u32().and_then(|length| self.take(length as usize)).map(Some),
            _ => None,
        }
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let count = usize::from(self.0.try_get_u16().ok()?);
        let mut items = Vec::with_capacity(count.min(self.0.len()));
        for _ in 0..count {
            items.push(item(self)?);
        }
        self.0.is_empty().then_some(items)
    }

    fn name(&mut self) -> Option<Bytes> {
        let name = self.take(self.0.iter().position(|byte| *byte == 0)?);
        self.u8().and(name)
    }

    fn take(&mut self, length: usize) -> Option<Bytes> {
        (length <= self.0.len()).then(|| self.0.split_to(length))
    }

    fn u8(&mut self) -> Option<u8> {
        self.0.try_get_u8().ok()
    }

    fn u32(&mut self) -> Option<u32> {
        self.0.try_get_u32().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BEGIN: &[u8] = b"B\0\0\0\x01\0\0\0\x02________xid_";
    const COMMIT: &[u8] = b"C\0________\0\0\0\0\0\0\x01\0________";
    const RELATION: &[u8] = b"R\0\0\0\x07public\0t\0d\0\x01\x01id\0\0\0\0\x11\xff\xff\xff\xff";
    const INSERT: &[u8] = b"I\0\0\0\x07N\0\x03t\0\0\0\x02hint\0\0\0\0";

    #[test]
    fn reads_each_kind() {
        let cells = vec![Some("hi".into()), None, Some("".into())];
        for (bytes, expected) in [
            (BEGIN, Message::Begin { commit: (1 << 32) + 2 }),
            (COMMIT, Message::Commit { end: 256 }),
            (RELATION, Message::Relation { table: 7, columns: vec![("id".into(), 17)] }),
            (INSERT, Message::Insert { table: 7, cells }),
            (b"M\x01________hi\0\0\0\0\0", Message::Note { prefix: "hi".into() }),
            (b"D\0\0\0\x07K", Message::Other),
        ] {
            assert_eq!(decode(bytes.into()), Ok(expected));
        }
    }

    #[test]
    fn refuses_what_is_cut_short_or_goes_on() {
        for whole in [RELATION, INSERT] {
            assert!((0..whole.len()).all(|length| decode(whole[..length].into()).is_err()));
            assert!(decode([whole, b"n"].concat().into()).is_err());
        }
        assert!(decode(b"I\0\0\0\x07N\0\x01u"[..].into()).is_err(), "a value that was left out is not null");
    }

    #[test]
    fn no_bytes_make_it_panic() {
        let (mut random, mut refused) = (fastrand::Rng::with_seed(8), 0);
        for _ in 0..50_000 {
            let mut bytes = random.choice([BEGIN, COMMIT, RELATION, INSERT]).unwrap().to_vec();
            for _ in 0..random.u8(1..4) {
                let (at, any) = (random.usize(..bytes.len()), random.u8(..));
                bytes[at] = random.choice([0, 1, 0x7f, 0xff, b't', b'n', any]).unwrap();
            }
            bytes.truncate(random.usize(..bytes.len() * 3));
            let _ = data_row(bytes.clone().into());
            refused += usize::from(decode(bytes.into()).is_err());
        }
        assert!((10_000..45_000).contains(&refused), "{refused}");
    }
}
