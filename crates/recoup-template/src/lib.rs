//! Jinja templates and expressions, with exact decimals and no guessing between types.
//!
//! minijinja parses the source. Its tree is lowered to a small one of our own, which is evaluated over
//! [`recoup_core::Value`], because minijinja's evaluator has no decimals and compares across types.
//!
//! ```
//! use recoup_core::{Map, Value};
//! use recoup_template::{Scope, Template};
//!
//! let fee = Template::parse("{{ (amount * 0.033) | round(0, 'half_up') }}")?;
//! let vars = Map::from_iter([("amount".into(), Value::Int(1500))]);
//! assert_eq!(fee.render(Scope::new(&vars))?, Value::Int(50));
//! # Ok::<(), recoup_core::Error>(())
//! ```

#![deny(missing_docs)]

mod compare;
mod dates;
mod expression;
mod functions;
mod lower;
mod node;
mod number;
mod path;
mod scope;
mod syntax;
mod template;
mod text;

pub use expression::Expression;
pub use scope::Scope;
pub use template::Template;
