//! The mistakes in a batch that can be found before it runs.

use super::Batch;
use crate::{
    Emit, Error, Result, Template, Text,
    define::{Names, Under},
    unknown_name,
};

const LARGEST_CHUNK: usize = 100_000;
const MOST_PARTITIONS: usize = 256;

impl Batch {
    pub(crate) fn check(&self, names: &Names<'_>) -> Result<()> {
        self.read.check(names).under("read")?;
        self.check_rows(names, self.read.columns().map(|columns| columns.to_vec()))?;
        if !(1..=LARGEST_CHUNK).contains(&self.chunk) {
            return Err(Error::usage(format!("must be between 1 and {LARGEST_CHUNK}")).under("chunk"));
        }
        self.check_partitions().under("partitions")?;
        self.check_expect(&names.with(&["trailer"])).under("expect")
    }

    /// Partitions commit in no fixed order, so whatever depends on the order of rows is refused.
    fn check_partitions(&self) -> Result<()> {
        match self.partitions {
            1 => return Ok(()),
            2..=MOST_PARTITIONS => {}
            _ => return Err(Error::usage(format!("must be between 1 and {MOST_PARTITIONS}"))),
        }
        let source = self.read.divisible().ok_or_else(|| Error::usage("this source cannot be divided"))?;
        let is_as_read = |key: &&[Text]| self.processors.is_empty() && !key.iter().any(|it| self.set.contains_key(it));
        let unique = Some(source.unique_key()).filter(is_as_read).unwrap_or_default();
        self.write.iter().try_for_each(|sink| sink.check_partitions(unique))?;
        if self.emit.iter().any(|emit| emit.key.is_some()) {
            return Err(Error::usage(
                "events with a `key` must be in the order of their rows, and partitions commit in any order",
            ));
        }
        if self.send.is_some() && self.database().is_some() {
            return Err(Error::usage(
                "with `send` and `write.database`, two partitions could each commit a row for one item key before the \
                 store compares them; send in a task of its own",
            ));
        }
        Ok(())
    }

    /// Checks all that sees a row, given the source's columns if they are known.
    pub(super) fn check_rows(&self, names: &Names<'_>, mut columns: Option<Vec<Text>>) -> Result<()> {
        self.filter.iter().try_for_each(|filter| names.with_row(columns.clone()).expression(filter)).under("where")?;
        for (name, template) in &self.set {
            names.with_row(columns.clone()).template(template).under(name).under("set")?;
            columns.iter_mut().for_each(|columns| columns.push(name.clone()));
        }
        columns.iter_mut().for_each(|columns| columns.extend(self.processors.iter().flat_map(|step| step.adds())));
        let row = names.with_row(columns);
        for (at, condition) in self.require.iter().enumerate() {
            row.expression(condition).under(at).under("require")?;
        }
        self.totals.iter().try_for_each(|column| row.column(column)).under("totals")?;
        if let Some(twice) =
            self.totals.iter().enumerate().find_map(|(at, name)| self.totals[..at].contains(name).then_some(name))
        {
            return Err(Error::usage(format!("`{twice}` is named twice")).under("totals"));
        }
        if self.write.is_none() && self.send.is_none() && self.emit.is_empty() {
            return Err(Error::usage("a batch needs `write`, `send` or `emit`"));
        }
        self.write.iter().try_for_each(|sink| sink.check(&row)).under("write")?;
        self.send.iter().try_for_each(|send| send.check(&row)).under("send")?;
        Emit::check_all(&self.emit, &row)
    }

    fn check_expect(&self, names: &Names<'_>) -> Result<()> {
        let trailer = self.read.trailer_fields();
        let check = |template: &Template| {
            names.template(template)?;
            let references = template.references();
            let mut fields = references.iter().filter(|path| path[0] == "trailer").filter_map(|path| path.get(1));
            match fields.find(|field| !trailer.iter().any(|known| known == *field)) {
                Some(field) => Err(Error::usage(unknown_name("trailer field", field, &*trailer))),
                None => Ok(()),
            }
        };
        self.expect.count.iter().try_for_each(check).under("count")?;
        for (name, template) in &self.expect.totals {
            let declared = self.totals.contains(name).then_some(());
            let declared = declared.ok_or_else(|| Error::usage(unknown_name("total", name, &self.totals)));
            declared.and_then(|()| check(template)).under(name).under("totals")?;
        }
        Ok(())
    }
}
