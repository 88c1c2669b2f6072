mod harness;
mod model;
mod simulation;
mod stories;
