//! The rules, through their public API.

mod course;
mod graph;
mod schedule;
mod simulation;
