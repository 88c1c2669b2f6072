//! Typed values, and the tables and arrays that hold them. Arguments, headers and stored definitions are made of these.

mod table;

pub use table::{Array, ArrayBuf, Table, TableBuf, Value};

/// How many tables and arrays may lie inside one another, the outermost included.
pub const TABLE_DEPTH: usize = 64;
