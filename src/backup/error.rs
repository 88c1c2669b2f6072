//! Why a backup cannot be written or read.

use std::io;

use super::record::VERSION;
use crate::broker::RecoveryError;
use crate::shard::DirectoryError;

pub type Result<T> = std::result::Result<T, BackupError>;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Directory(#[from] DirectoryError),
    #[error(transparent)]
    Recovery(#[from] RecoveryError),
    #[error("a running broker holds the directory's lock; stop that broker, or use `springhare ctl backup`")]
    InUse,
    #[error("the directory has no definitions: no broker has finished a start on it")]
    NeverStarted,
    #[error("the directory has no copy of the cluster's definitions; dump another member")]
    NoCatalog,
    #[error("the file is not a springhare backup, which begins with the line `springhare backup {VERSION}`")]
    NotABackup,
    #[error("the backup has format {0}, and this springhare reads formats up to {VERSION}; use a newer springhare")]
    NewerFormat(u32),
    #[error("the backup is truncated: it ends after {0} bytes, before its last record")]
    Truncated(u64),
    #[error("the backup is damaged: the block at byte {0} does not match its checksum")]
    Damaged(u64),
    #[error("the backup is damaged: other data follows its end at byte {0}")]
    TrailingData(u64),
    #[error("the backup is invalid: it has {0}")]
    Invalid(&'static str),
    #[error("the backup was not completed: {0}")]
    Abandoned(String),
}
