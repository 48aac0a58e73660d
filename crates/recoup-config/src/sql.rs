//! `sql`, with the keys that go with it.

use recoup::Sql;

use crate::{
    Result,
    yaml::{Fields, Node},
};

/// Reads `sql`, `bind` and `database`.
pub(crate) fn sql(fields: &mut Fields<'_>) -> Result<Sql> {
    let mut sql = fields.need("sql", statements)?;
    fields.set("bind", &mut sql.bind, |all| all.named(Node::template))?;
    sql.database = fields.get("database", Node::text)?;
    Ok(sql)
}

fn statements(node: &Node) -> Result<Sql> {
    let mut sql = Sql::default();
    node.some(|item| {
        sql = item.parse_with(|text| std::mem::take(&mut sql).then(text))?;
        Ok(())
    })?;
    Ok(sql)
}
