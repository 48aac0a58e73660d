//! A task's `batch`.

use std::sync::Arc;

use recoup::{
    Emit, Hook,
    batch::{Batch, Expect, FileSink, FileSource, SendItems, Sink, SkipClass, SkipLimits, SqlSource, TableSink},
};

use crate::{Result, file_spec::file_spec, handlers::Registry, sql::sql, yaml::Node};

pub(crate) fn batch(node: &Node, registry: &Registry) -> Result<Batch> {
    node.fields(|fields| {
        let mut batch = fields.need("read", read)?;
        batch.filter = fields.get("where", Node::expression)?;
        fields.set("set", &mut batch.set, |all| all.named(Node::template))?;
        fields.set("process", &mut batch.processors, |list| registry.processors(list))?;
        fields.set("require", &mut batch.require, |list| list.list(Node::expression))?;
        batch.write = fields.get("write", write)?;
        batch.send = fields.get("send", send)?;
        fields.set("emit", &mut batch.emit, |list| list.list(emit))?;
        fields.set("chunk", &mut batch.chunk, Node::count)?;
        fields.set("partitions", &mut batch.partitions, Node::count)?;
        fields.set("skip", &mut batch.skip, |node| Ok(Arc::new(skip(node)?)))?;
        fields.set("totals", &mut batch.totals, Node::names)?;
        fields.set("expect", &mut batch.expect, expect)?;
        Ok(batch)
    })
}

fn read(node: &Node) -> Result<Batch> {
    node.fields(|fields| {
        Ok(match fields.one_of(&["file", "sql"])? {
            "file" => {
                Batch::new(FileSource { file: fields.need("file", Node::text_template)?, spec: file_spec(fields)? })
            }
            _ => Batch::new(SqlSource { sql: sql(fields)?, key: fields.need("key", Node::names)? }),
        })
    })
}

fn write(node: &Node) -> Result<Arc<dyn Sink>> {
    node.fields(|fields| -> Result<Arc<dyn Sink>> {
        Ok(match fields.one_of(&["table", "sql", "file"])? {
            "table" => Arc::new(TableSink {
                table: fields.need("table", Node::text)?,
                database: fields.get("database", Node::text)?,
                columns: fields.get("columns", Node::names)?,
                compare: fields.get("compare", Node::names)?,
                upsert: fields.get("upsert", Node::names)?,
            }),
            "sql" => Arc::new(sql(fields)?),
            _ => Arc::new(FileSink {
                file: fields.need("file", Node::text_template)?,
                format: fields.get("format", Node::parse)?,
                columns: fields.get("columns", Node::names)?,
                escape_formulas: fields.get("escape_formulas", Node::bool)?.unwrap_or(true),
            }),
        })
    })
}

fn send(node: &Node) -> Result<SendItems> {
    node.fields(|fields| {
        Ok(SendItems {
            body: fields.get("body", Node::template)?,
            amount: fields.get("amount", Node::text)?.map(Into::into),
            wait: fields.get("wait", Node::bool)?.unwrap_or(true),
            on_delivered: fields.get("on_delivered", hook)?,
            on_refused: fields.get("on_refused", hook)?,
            to: fields.need("to", Node::text)?,
            key: fields.need("key", Node::text_template)?,
        })
    })
}

fn hook(node: &Node) -> Result<Hook> {
    node.fields(|fields| {
        let emit = fields.get("emit", |list| list.list(emit))?.unwrap_or_default();
        let has_sql = fields.get("sql", |_| Ok(()))?.or(fields.get("bind", |_| Ok(()))?).is_some();
        Ok(Hook { sql: has_sql.then(|| sql(fields)).transpose()?, emit })
    })
}

fn emit(node: &Node) -> Result<Emit> {
    node.fields(|fields| {
        Ok(Emit {
            key: fields.get("key", Node::text_template)?,
            payload: fields.get("payload", Node::template)?,
            topic: fields.need("topic", Node::text_template)?,
        })
    })
}

fn skip(node: &Node) -> Result<SkipLimits> {
    let limit = |node: &Node| {
        let read = |text: &str| if text == "unlimited" { Some(SkipLimits::UNLIMITED) } else { text.parse().ok() };
        node.convert("a whole number or `unlimited`", read)
    };
    node.fields(|fields| {
        let mut limits = SkipLimits::default();
        for class in SkipClass::ALL {
            if let Some(limit) = fields.get(class.as_str(), limit)? {
                limits = limits.allow(*class, limit);
            }
        }
        Ok(limits.total(fields.get("total", limit)?.unwrap_or(SkipLimits::UNLIMITED)))
    })
}

fn expect(node: &Node) -> Result<Expect> {
    node.fields(|fields| {
        Ok(Expect {
            count: fields.get("count", Node::template)?,
            totals: fields.get("totals", |all| all.named(Node::template))?.unwrap_or_default(),
        })
    })
}
