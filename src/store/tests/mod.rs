mod harness;
mod model;
mod scenarios;
mod simulation;
