//! The rules, through their public API.

mod graph;
mod simulation;
