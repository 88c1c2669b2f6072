//! What can be wrong with a log.

use std::io;

use super::disk::FileName;

/// Damage, or an unknown format, at one offset of one file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}, offset {offset}: {cause}")]
pub struct Problem {
    pub file: FileName,
    pub offset: u64,
    pub cause: ProblemCause,
}

impl Problem {
    pub(super) fn at(segment: u64, offset: u32, cause: ProblemCause) -> Self {
        Self { file: FileName::Segment(segment), offset: offset.into(), cause }
    }
}

/// What is wrong at the offset of a [`Problem`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProblemCause {
    #[error("damaged or missing batch")]
    Batch,
    #[error("damaged record")]
    Record,
    #[error("damaged or missing footer")]
    Footer,
    #[error("damaged or missing checkpoint")]
    Checkpoint,
    #[error("the file is missing")]
    MissingFile,
    #[error("{0} live records are in no segment; this is the newest file that may have held them")]
    MissingRecords(u64),
    #[error("written in format {0}, which needs a newer springhare")]
    NewerFormat(u32),
}

/// Why a log could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Refused(#[from] Problem),
}
