//! Unpacks sub-batches, in the formats in which RabbitMQ's Java client compresses them.

use std::io::Read;

use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use super::SubBatch;
use crate::codec::Reader;

impl SubBatch<'_> {
    /// Each message of the batch with its length. `None` unless that is exactly what the batch announces, and is at most
    /// `most_bytes` in all.
    pub fn unpack(&self, most_bytes: usize) -> Option<Vec<u8>> {
        // Some clients announce no size for a batch that they do not compress.
        let plain_bytes = if self.compression == 0 { self.data.len() } else { self.plain_bytes as usize };
        let unpacker: Box<dyn Read> = match self.compression {
            _ if plain_bytes > most_bytes => return None,
            0 => Box::new(self.data),
            1 => Box::new(flate2::bufread::GzDecoder::new(self.data)),
            2 => Box::new(snap::read::FrameDecoder::new(self.data)),
            3 => Box::new(lz4_flex::frame::FrameDecoder::new(self.data)),
            4 => Box::new(zstd_decoder(self.data, plain_bytes)?),
            _ => return None,
        };
        let mut plain = Vec::new();
        unpacker.take(plain_bytes as u64).read_to_end(&mut plain).ok()?;
        let mut messages = Reader::new(&plain);
        (0..self.records).try_for_each(|_| messages.long().map(drop)).and_then(|()| messages.finish()).ok()?;
        Some(plain)
    }
}

/// `None` if the frame has much more than `plain_bytes`. The library's streaming decoder would first fill the frame's whole
/// window, which can be 128 MiB for a frame of 4 KiB.
fn zstd_decoder(mut frame: &[u8], plain_bytes: usize) -> Option<FrameDecoder> {
    let mut decoder = FrameDecoder::new();
    decoder.init(&mut frame).ok()?;
    let is_finished = decoder.decode_blocks(frame, BlockDecodingStrategy::UptoBytes(plain_bytes + 1)).ok()?;
    is_finished.then_some(decoder)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn every_compression_is_unpacked_up_to_the_limit() {
        let plain = &b"\0\0\0\x01b\0\0\0\x01c"[..];
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        let mut snappy = snap::write::FrameEncoder::new(Vec::new());
        let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
        for packer in [&mut gzip as &mut dyn Write, &mut snappy, &mut lz4] {
            packer.write_all(plain).unwrap();
        }
        let zstd = ruzstd::encoding::compress_to_vec(plain, ruzstd::encoding::CompressionLevel::Fastest);
        let packed =
            [plain.to_vec(), gzip.finish().unwrap(), snappy.into_inner().unwrap(), lz4.finish().unwrap(), zstd];
        for (compression, data) in (0..).zip(&packed) {
            let batch = SubBatch { compression, records: 2, plain_bytes: plain.len() as u32, data };
            assert_eq!(batch.unpack(plain.len()).as_deref(), Some(plain));
            assert_eq!([batch.unpack(plain.len() - 1), SubBatch { records: 3, ..batch }.unpack(99)], [None, None]);
        }
    }

    #[test]
    fn zstd_is_not_unpacked_beyond_the_announced_size() {
        let head = b"\x28\xb5\x2f\xfd\x00\x88";
        // Each block repeats a zero 128 Ki times, and the lowest bit marks the last one.
        let data = [&head[..], &b"\x02\x00\x10\x00".repeat(3), b"\x03\x00\x10\x00"].concat();
        assert!(zstd_decoder(&data, 4 << 17).is_some());
        assert_eq!(SubBatch { compression: 4, records: 1, plain_bytes: 4, data: &data }.unpack(99), None);
    }
}
