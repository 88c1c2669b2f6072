//! The framing of a backup file: a line that names the format, and then blocks of whole records.
//!
//! A block's checksum covers the records of all blocks so far, so a block that is lost, repeated or moved is noticed
//! too. Its length has a checksum of its own, which tells a damaged file from a truncated one.

use std::io::Read;

use bytes::{BufMut, Bytes};

use super::error::{BackupError, Result};
use super::record::{BackupRecord, VERSION};

const FIRST_WORDS: &str = "springhare backup ";
/// A block ends with the record that brings it to this size.
pub(super) const BLOCK_BYTES: usize = 1 << 20;

/// Turns the records of each block into the next bytes of a file.
#[derive(Default)]
pub struct BlockWriter {
    /// `None` before the first block.
    checksum: Option<crc32fast::Hasher>,
}

impl BlockWriter {
    pub fn frame(&mut self, records: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(records.len() + 64);
        if self.checksum.is_none() {
            bytes.put_slice(format!("{FIRST_WORDS}{VERSION}\n").as_bytes());
        }
        let length = (records.len() as u32).to_le_bytes();
        let checksum = self.checksum.get_or_insert_default();
        checksum.update(records);
        bytes.put_slice(&length);
        bytes.put_u32_le(crc32fast::hash(&length));
        bytes.put_slice(records);
        bytes.put_u32_le(checksum.clone().finalize());
        bytes
    }
}

/// Reads the records of a backup. It returns no record before the checksum of its block has been verified.
pub struct BackupReader<R> {
    input: R,
    offset: u64,
    checksum: crc32fast::Hasher,
    /// The records of the current block that have not been returned yet.
    block: Bytes,
}

impl<R: Read> BackupReader<R> {
    pub fn open(input: R) -> Result<Self> {
        let mut reader = Self { input, offset: 0, checksum: crc32fast::Hasher::new(), block: Bytes::new() };
        for expected in FIRST_WORDS.bytes() {
            if reader.read(1)? != [expected] {
                return Err(BackupError::NotABackup);
            }
        }
        match reader.read_version()? {
            1..=VERSION => Ok(reader),
            0 => Err(BackupError::NotABackup),
            newer => Err(BackupError::NewerFormat(newer)),
        }
    }

    fn read_version(&mut self) -> Result<u32> {
        let mut digits = String::new();
        loop {
            match self.read(1)?[0] {
                b'\n' => return digits.parse().map_err(|_| BackupError::NotABackup),
                digit @ b'0'..=b'9' if digits.len() < 9 => digits.push(digit.into()),
                _ => return Err(BackupError::NotABackup),
            }
        }
    }

    /// The next record, or `None` after the end of a complete backup.
    pub fn next_record(&mut self) -> Result<Option<BackupRecord>> {
        while self.block.is_empty() {
            self.block = self.read_block()?.into();
        }
        match BackupRecord::take(&mut self.block)? {
            BackupRecord::Abandoned(reason) => Err(BackupError::Abandoned(reason)),
            BackupRecord::End => {
                let end = self.offset;
                match self.read(1) {
                    Err(BackupError::Truncated(_)) if self.block.is_empty() => Ok(None),
                    Err(error @ BackupError::Io(_)) => Err(error),
                    _ => Err(BackupError::TrailingData(end)),
                }
            }
            record => Ok(Some(record)),
        }
    }

    fn read_block(&mut self) -> Result<Vec<u8>> {
        let start = self.offset;
        let length = self.read_u32()?;
        if self.read_u32()? != crc32fast::hash(&length.to_le_bytes()) {
            return Err(BackupError::Damaged(start));
        }
        let records = self.read(length)?;
        self.checksum.update(&records);
        if self.read_u32()? == self.checksum.clone().finalize() {
            Ok(records)
        } else {
            Err(BackupError::Damaged(start))
        }
    }

    fn read_u32(&mut self) -> Result<u32> {
        Ok(u32::from_le_bytes(self.read(4)?.try_into().expect("four bytes have been read")))
    }

    fn read(&mut self, length: u32) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity((length as usize).min(2 * BLOCK_BYTES));
        self.offset += self.input.by_ref().take(length.into()).read_to_end(&mut bytes)? as u64;
        if bytes.len() == length as usize { Ok(bytes) } else { Err(BackupError::Truncated(self.offset)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blocks(last: BackupRecord) -> Vec<Vec<u8>> {
        let mut block_writer = BlockWriter::default();
        let records = [BackupRecord::Unreadable { count: 1 }, BackupRecord::Unreadable { count: 2 }, last];
        records.iter().map(|record| block_writer.frame(&record.to_block())).collect()
    }

    fn count_records(file: &[u8]) -> Result<usize> {
        let mut reader = BackupReader::open(file)?;
        std::iter::from_fn(|| reader.next_record().transpose()).try_fold(0, |count, record| record.map(|_| count + 1))
    }

    #[test]
    fn a_file_that_is_cut_at_any_byte_is_truncated() {
        let file = blocks(BackupRecord::End).concat();
        assert_eq!(count_records(&file).unwrap(), 2);
        for length in 0..file.len() {
            assert!(matches!(count_records(&file[..length]), Err(BackupError::Truncated(at)) if at == length as u64));
        }
    }

    #[test]
    fn a_file_with_any_bit_flipped_after_its_first_line_is_damaged() {
        let file = blocks(BackupRecord::End).concat();
        for bit in 0..file.len() * 8 {
            let mut corrupted = file.clone();
            corrupted[bit / 8] ^= 1 << (bit % 8);
            match count_records(&corrupted) {
                Err(BackupError::NotABackup | BackupError::NewerFormat(_)) => assert!(bit / 8 < FIRST_WORDS.len() + 2),
                // The number of the format has become that of an earlier one, which has the same records.
                Ok(2) => assert_eq!(bit / 8, FIRST_WORDS.len()),
                result => assert!(matches!(result, Err(BackupError::Damaged(_))), "bit {bit}: {result:?}"),
            }
        }
    }

    #[test]
    fn a_block_that_is_missing_or_repeated_is_noticed_and_so_is_a_second_backup() {
        let blocks = blocks(BackupRecord::End);
        let file = |order: &[usize]| Vec::from_iter(order.iter().flat_map(|index| blocks[*index].clone()));
        assert!(matches!(count_records(&file(&[0, 2])), Err(BackupError::Damaged(_))));
        assert!(matches!(count_records(&file(&[0, 1, 1, 2])), Err(BackupError::Damaged(_))));
        assert!(matches!(count_records(&file(&[0, 1, 2, 0, 1, 2])), Err(BackupError::TrailingData(_))));
    }

    #[test]
    fn a_backup_that_its_writer_gave_up_is_refused_with_the_reason() {
        let error = count_records(&blocks(BackupRecord::Abandoned("node b is gone".into())).concat()).unwrap_err();
        assert_eq!(error.to_string(), "the backup was not completed: node b is gone");
    }

    #[test]
    fn a_newer_format_is_named() {
        assert!(matches!(count_records(b"springhare backup 12\n"), Err(BackupError::NewerFormat(12))));
    }
}
