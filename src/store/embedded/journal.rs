//! The file that makes a buffer survive the process: frames of `length (8) | checksum (8) | rows`.

use std::{
    fs::{self, File},
    io::{self, BufReader, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use xxhash_rust::xxh3::xxh3_64;

use super::{buffer::Buffer, folder};

pub const FRAME_HEADER_LEN: usize = 16;

pub struct Journal {
    /// Counts up, and is the file's name.
    pub generation: u64,
    pub path: PathBuf,
    pub file: Arc<File>,
    pub len: u64,
    pub buffer: Buffer,
}

impl Journal {
    /// Opens or creates one, and reads it as far as it is whole: a crash may have cut the last frame short.
    pub fn open(folder: &Path, generation: u64, mut buffer: Buffer) -> io::Result<Self> {
        let path = folder.join(generation.to_string());
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
        let (mut len, mut rows) = (0, Vec::new());
        let mut reader = BufReader::with_capacity(1 << 16, &file);
        while read_frame(&mut reader, &mut rows)? {
            buffer.extend(&rows);
            len += (FRAME_HEADER_LEN + rows.len()) as u64;
        }
        if file.metadata()?.len() > len {
            file.set_len(len)?;
        }
        Ok(Self { generation, path, file: Arc::new(file), len, buffer })
    }

    /// Opens those from `first` on, oldest first, and deletes the older ones, which are in segments already.
    pub fn recover(folder: &Path, first: u64) -> io::Result<Vec<Self>> {
        let mut journals = Vec::new();
        for generation in folder::numbered(folder)? {
            if generation < first {
                fs::remove_file(folder.join(generation.to_string()))?;
            } else {
                journals.push(Self::open(folder, generation, Buffer::new())?);
            }
        }
        Ok(journals)
    }

    /// Appends rows that follow [`FRAME_HEADER_LEN`] spare bytes. After a failure nothing has changed.
    pub fn append(&mut self, frame: &mut [u8]) -> io::Result<()> {
        let (header, rows) = frame.split_at_mut(FRAME_HEADER_LEN);
        header[..8].copy_from_slice(&(rows.len() as u64).to_le_bytes());
        header[8..].copy_from_slice(&xxh3_64(rows).to_le_bytes());
        if let Err(error) = self.file.write_all_at(frame, self.len) {
            let _ = self.file.set_len(self.len);
            return Err(error);
        }
        self.len += frame.len() as u64;
        self.buffer.extend(&frame[FRAME_HEADER_LEN..]);
        Ok(())
    }
}

fn read_frame(reader: &mut impl Read, rows: &mut Vec<u8>) -> io::Result<bool> {
    let mut header = [[0; 8]; 2];
    match reader.read_exact(header.as_flattened_mut()) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(false),
        other => other?,
    }
    let [len, checksum] = header.map(u64::from_le_bytes);
    rows.clear();
    reader.take(len).read_to_end(rows)?;
    Ok(rows.len() as u64 == len && xxh3_64(rows) == checksum)
}
