//! What a file holds: the settings beside `read.file`.

use recoup::batch::{Column, ColumnType, ControlRecord, FileSpec};

use crate::{
    Result,
    yaml::{Fields, Node},
};

pub(crate) fn file_spec(fields: &mut Fields<'_>) -> Result<FileSpec> {
    Ok(FileSpec {
        format: fields.get("format", Node::parse)?,
        encoding: fields.get("encoding", Node::text)?,
        delimiter: fields.get("delimiter", delimiter)?,
        sheet: fields.get("sheet", Node::text)?,
        record_length: fields.get("record_length", Node::count)?,
        marker: fields.get("marker", Node::text)?,
        header: fields.get("header", control_record)?,
        trailer: fields.get("trailer", control_record)?,
        total_rows: fields.get("total_rows", Node::parse)?.unwrap_or_default(),
        columns: fields.need("columns", columns)?,
    })
}

fn delimiter(node: &Node) -> Result<char> {
    node.convert("one character, such as \";\" or \"\\t\"", |text| text.parse().ok())
}

fn control_record(node: &Node) -> Result<ControlRecord> {
    node.fields(|fields| {
        let columns = fields.get("columns", columns)?.unwrap_or_default();
        Ok(ControlRecord { marker: fields.need("marker", Node::text)?, columns })
    })
}

fn columns(node: &Node) -> Result<Vec<Column>> {
    Ok(node.named(column)?.into_iter().map(|(name, column)| Column { name, ..column }).collect())
}

/// Nothing, a type's name, or a map of settings.
fn column(node: &Node) -> Result<Column> {
    if node.is_null() {
        return Ok(Column::default());
    }
    if node.is_scalar() {
        return Ok(Column::new("", node.parse_with(|name| name.parse::<ColumnType>()?.with_scale(None))?));
    }
    node.fields(|fields| {
        let kind: ColumnType = fields.get("type", Node::parse)?.unwrap_or_default();
        let scale = fields.get("scale", Node::count)?;
        Ok(Column {
            name: String::new(),
            from: fields.get("from", Node::text)?,
            optional: fields.get("optional", Node::bool)?.unwrap_or_default(),
            sensitive: fields.get("sensitive", Node::bool)?.unwrap_or_default(),
            decimal_mark: fields.get("decimal_mark", Node::parse)?,
            implied_decimals: fields.get("implied_decimals", Node::count)?,
            unit: fields.get("unit", Node::text)?,
            date_order: fields.get("date_order", Node::parse)?,
            format: fields.get("format", Node::text)?,
            timezone: fields.get("timezone", Node::text)?,
            position: fields.get("position", Node::count)?,
            width: fields.get("width", Node::count)?,
            kind: fields.check(kind.with_scale(scale))?,
        })
    })
}
