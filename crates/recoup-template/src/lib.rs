//! Jinja templates and expressions with exact decimals, for Recoup.
