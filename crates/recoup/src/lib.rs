//! An engine for batch pipelines that move money.
