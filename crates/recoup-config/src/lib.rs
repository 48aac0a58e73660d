//! Loads Recoup's YAML configuration.
