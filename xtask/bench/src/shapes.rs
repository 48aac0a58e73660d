//! Batches of many shapes, side by side: one that is far slower than its neighbours, or slower when large, shows.

use std::io::{BufWriter, Write};

use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use crate::{Result, ensure_equal, report::Figures, site::Site};

/// How one batch differs from a plain CSV file that goes into a table.
struct Shape {
    /// Its rows a second, and then how that compares with the rate for a tenth of the rows.
    figures: [&'static str; 2],
    input: Input,
    /// Columns of text beyond the usual five.
    more_columns: usize,
    is_korean: bool,
    /// Every 100th row repeats the one this far before it.
    repeats: Option<u64>,
    /// Whether the table has the rows already.
    is_loaded: bool,
    /// The batch's settings after `read`.
    settings: &'static str,
    /// Selects how many rows the batch has dealt with.
    done: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Input {
    Csv,
    JsonLines,
    /// The same, with each null left out.
    SparseJsonLines,
    FixedWidth,
    Workbook,
    Query,
}

const PLAIN: Shape = Shape {
    figures: ["", ""],
    input: Input::Csv,
    more_columns: 0,
    is_korean: false,
    repeats: None,
    is_loaded: false,
    settings: "write: { table: t }",
    done: "select count(*) from t",
};
const SKIPPING: Shape = Shape { settings: "write: { table: t }, skip: { duplicate: unlimited }", ..PLAIN };
const UPDATING: Shape = Shape { is_loaded: true, done: "select count(*) from t where name = 'done'", ..PLAIN };

macro_rules! shapes {
    ($($name:literal: $base:ident { $($field:ident: $value:expr),* }),* $(,)?) => {
        &[$(Shape { figures: [concat!($name, ": rows/s"), "  over the rate for a tenth"], $($field: $value,)* ..$base }),*]
    };
}

const SHAPES: &[Shape] = shapes! {
    "CSV": PLAIN {},
    "CSV of 100 columns": PLAIN { more_columns: 95 },
    "CSV in Korean": PLAIN { is_korean: true },
    "JSON Lines": PLAIN { input: Input::JsonLines },
    "JSON Lines of 100 keys": PLAIN { input: Input::JsonLines, more_columns: 95 },
    "JSON Lines with half of 100 keys": PLAIN { input: Input::SparseJsonLines, more_columns: 95 },
    "fixed-width": PLAIN { input: Input::FixedWidth },
    "xlsx": PLAIN { input: Input::Workbook },
    "a query": PLAIN { input: Input::Query },
    "a query in 2 partitions": PLAIN { input: Input::Query, settings: "write: { table: t }, partitions: 2" },
    "`where`, `set` and `require`": PLAIN {
        settings: r#"where: row.id >= 0, require: [row.amount > 0], write: { table: t },
            set: { amount: "{{ (row.amount * 1.033) | round(2, 'half_up') }}", name: "{{ row.name | upper }} {{ date }}" }"#
    },
    "`sql` with an insert": PLAIN { settings: "write: { sql: 'insert into t values (:id, :ref, :name, :amount, :day)' }" },
    "`sql` with an update": UPDATING {
        settings: r#"write: { sql: "update t set name = 'done', amount = :amount where id = :id" }"#
    },
    "`sql` with two statements": UPDATING {
        settings: r#"write: { sql: "update t set amount = :amount where id = :id; update t set name = 'done' where id = :id" }"#
    },
    "`upsert` over every row": UPDATING { settings: "set: { name: done }, write: { table: t, upsert: [id] }" },
    "1% duplicates, 50 rows apart": SKIPPING { repeats: Some(50), done: "select count(*) + (select count(*) from recoup_skip) from t" },
    "1% duplicates, 10,050 rows apart": SKIPPING { repeats: Some(10_050), done: "select count(*) + (select count(*) from recoup_skip) from t" },
    "all duplicates": SKIPPING { is_loaded: true, done: "select count(*) from recoup_skip" },
};

/// The name, type in the file, type in the table and fixed width of each usual column.
const COLUMNS: [(&str, &str, &str, usize); 5] = [
    ("id", "integer", "bigint primary key", 10),
    ("ref", "text", "text not null unique", 12),
    ("name", "text", "text", 40),
    ("amount", "decimal", "numeric(12, 2)", 12),
    ("day", "date", "date", 10),
];

pub(crate) fn measure(site: impl Fn() -> Result<Site>, rows: u64) -> Result<Figures> {
    let mut figures = Vec::new();
    for shape in SHAPES {
        let rate = |rows| shape.rate(&site()?, rows).map_err(|error| format!("{}: {error}", shape.figures[0]).into());
        let (small, large): (Result<f64>, _) = (rate(rows / 10), rate(rows)?);
        figures.extend(shape.figures.into_iter().zip([large, large / small?]));
    }
    Ok(figures)
}

impl Shape {
    fn rate(&self, site: &Site, rows: u64) -> Result<f64> {
        let more = (0..self.more_columns).map(|n| (format!("c{n}"), "text", "text", 8));
        let columns: Vec<_> = COLUMNS
            .map(|(name, kind, stored, width)| (name.to_owned(), kind, stored, width))
            .into_iter()
            .chain(more)
            .collect();
        let names: Vec<_> = columns.iter().map(|(name, ..)| name.clone()).collect();
        let file = self.write_input(site, &names, rows)?;
        let declared = columns.iter().map(|(name, kind, _, width)| match self.input {
            Input::FixedWidth => format!("{name}: {{ type: {kind}, width: {width} }}"),
            _ => format!("{name}: {kind}"),
        });
        let from_file = format!("{{ file: {file}, columns: {{ {} }} }}", declared.collect::<Vec<_>>().join(", "));
        let (read, first) = match self.input {
            Input::Query => ("{ sql: select * from source, key: [id] }", "source"),
            _ => (&*from_file, "t"),
        };
        let pipeline = |name, read, settings| {
            format!("  {name}: {{ tasks: {{ load: {{ batch: {{ read: {read}, totals: [amount], {settings} }} }} }} }}")
        };
        let pipelines = [
            pipeline("first", &*from_file, &*format!("write: {{ table: {first} }}")),
            pipeline("load", read, self.settings),
        ];
        site.write("recoup.yaml", ["store: ${DATABASE_URL}\npipelines:".to_owned()].into_iter().chain(pipelines))?;
        let stored =
            columns.iter().map(|(name, _, stored, _)| format!("{name} {stored}")).collect::<Vec<_>>().join(", ");
        for table in ["t", "source"] {
            site.sql(&format!("create table {table} ({stored})"))?;
        }
        site.recoup(if self.is_loaded || self.input == Input::Query { &["run", "first"] } else { &["migrate"] }, "")?;
        let cost = site.recoup(&["run", "load"], "")?;
        ensure_equal("rows", site.sql(self.done)?, Some(rows as i64))?;
        Ok(rows as f64 / cost.seconds)
    }

    fn row(&self, n: u64) -> Vec<String> {
        let n = n - self.repeats.filter(|back| n % 100 == 99 && n >= *back).unwrap_or(0);
        let (id, key, account, amount) = crate::load::row(n, false);
        let name = if self.is_korean { format!("주식회사 한빛상사 서울지점 {account}") } else { account };
        let usual = [id.to_string(), key, name, format!("{}.{:02}", amount / 100, amount % 100), "2026-01-15".into()];
        usual.into_iter().chain((0..self.more_columns as u64).map(|at| format!("v{}", (n + at) % 1000))).collect()
    }

    /// Gives the file's name.
    fn write_input(&self, site: &Site, names: &[String], rows: u64) -> Result<&'static str> {
        let numbered = (0..rows).map(|n| (n as usize, self.row(n)));
        let with_header = [names.to_vec()].into_iter().chain(numbered.clone().map(|(_, row)| row));
        match self.input {
            Input::Csv | Input::Query => site.write("in.csv", with_header.map(|row| row.join(","))).map(|()| "in.csv"),
            Input::Workbook => write_workbook(site, with_header).map(|()| "in.xlsx"),
            Input::FixedWidth => {
                let pad = |(cell, (.., width)): (&String, (&str, &str, &str, usize))| format!("{cell:<width$}");
                let lines = numbered.map(|(_, row)| row.iter().zip(COLUMNS).map(pad).collect::<String>());
                site.write("in.txt", lines).map(|()| "in.txt")
            }
            Input::JsonLines | Input::SparseJsonLines => {
                let object = |(n, row): (usize, Vec<String>)| {
                    let is_kept = |at: &usize| {
                        self.input == Input::JsonLines || *at < COLUMNS.len() || (n + at).is_multiple_of(2)
                    };
                    let entries = (0..row.len()).filter(is_kept).map(|at| format!("{:?}:{:?}", names[at], row[at]));
                    format!("{{{}}}", entries.collect::<Vec<_>>().join(","))
                };
                site.write("in.jsonl", numbered.map(object)).map(|()| "in.jsonl")
            }
        }
    }
}

fn write_workbook(site: &Site, rows: impl Iterator<Item = Vec<String>>) -> Result {
    const RELATION: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let link = |kind, target| {
        format!(r#"<Relationships><Relationship Id="a" Type="{RELATION}/{kind}" Target="{target}"/></Relationships>"#)
    };
    let book = format!(r#"<workbook xmlns:r="{RELATION}"><sheets><sheet name="a" r:id="a"/></sheets></workbook>"#);
    let cell = |text: String| match text.parse::<f64>() {
        Ok(_) => format!("<c><v>{text}</v></c>"),
        Err(_) => format!(r#"<c t="inlineStr"><is><t>{text}</t></is></c>"#),
    };
    let rows: String =
        rows.map(|row| format!("<row>{}</row>", row.into_iter().map(cell).collect::<String>())).collect();
    let mut zip = ZipWriter::new(BufWriter::new(site.create("in.xlsx")?));
    for (name, xml) in [
        ("_rels/.rels", link("officeDocument", "xl/workbook.xml")),
        ("xl/_rels/workbook.xml.rels", link("worksheet", "worksheets/a.xml")),
        ("xl/workbook.xml", book),
        ("xl/worksheets/a.xml", format!("<worksheet><sheetData>{rows}</sheetData></worksheet>")),
    ] {
        zip.start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored))?;
        zip.write_all(xml.as_bytes())?;
    }
    Ok(zip.finish()?.flush()?)
}
