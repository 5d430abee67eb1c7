//! The file that `store export` writes and `store import` reads. It is the same for both stores.
//!
//! After [`MAGIC`] come chunks of `length (4) | checksum (8) | postcard`, the last of which is [`Chunk::End`]. So a
//! file that was cut short or changed is noticed.

use std::time::Duration;

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use xxhash_rust::xxh3::xxh3_64;

use super::{Change, Store, now};
use crate::net::BoxError;

/// It names the format of the rows.
const MAGIC: &[u8] = b"a2a-gateway store, format 2\n";

#[derive(Serialize, Deserialize)]
enum Chunk {
    /// Each row's lifetime counts from `time`, in microseconds since 1970.
    Rows {
        time: i64,
        rows: Vec<Change>,
    },
    End {
        rows: u64,
    },
}

/// Gives the number of rows. `report` is told the progress, from 0 to 1.
pub async fn export(
    store: &dyn Store,
    mut file: impl AsyncWrite + Unpin,
    report: impl Fn(f32),
) -> Result<u64, BoxError> {
    file.write_all(MAGIC).await?;
    let mut dump = store.dump();
    let mut count = 0;
    while let Some(portion) = dump.try_next().await? {
        count += portion.rows.len() as u64;
        write_chunk(&mut file, &Chunk::Rows { time: now(), rows: portion.rows }).await?;
        report(portion.progress);
    }
    write_chunk(&mut file, &Chunk::End { rows: count }).await?;
    file.flush().await?;
    Ok(count)
}

/// Adds the file's rows to the store, but for those that it has, and gives the number that had not expired.
pub async fn import(store: &dyn Store, mut file: impl AsyncRead + Unpin) -> Result<u64, BoxError> {
    let mut magic = Vec::new();
    (&mut file).take(MAGIC.len() as u64).read_to_end(&mut magic).await?;
    if magic != MAGIC {
        return Err("it is not a file that this version's `store export` wrote".into());
    }
    let mut read = 0;
    let mut unexpired = 0;
    loop {
        let unfinished = |why: &dyn std::fmt::Display| {
            format!("{why}. The {unexpired} rows before that were imported, and importing again does no harm")
        };
        let (time, mut rows) = match read_chunk(&mut file).await.map_err(|why| unfinished(&why))? {
            Chunk::Rows { time, rows } => (time, rows),
            Chunk::End { rows } if rows == read => break,
            Chunk::End { .. } => return Err(unfinished(&"some of the file is missing").into()),
        };
        read += rows.len() as u64;
        let age = Duration::from_micros((now() - time).try_into().unwrap_or(0));
        rows.retain_mut(|row| {
            row.lifetime = row.lifetime.map(|lifetime| lifetime.saturating_sub(age));
            row.lifetime != Some(Duration::ZERO)
        });
        let count = rows.len() as u64;
        store.restore(rows).await.map_err(|why| unfinished(&why))?;
        unexpired += count;
    }
    store.sync().await?;
    Ok(unexpired)
}

async fn write_chunk(file: &mut (impl AsyncWrite + Unpin), chunk: &Chunk) -> Result<(), BoxError> {
    let bytes = postcard::to_stdvec(chunk)?;
    file.write_u32(bytes.len().try_into()?).await?;
    file.write_u64(xxh3_64(&bytes)).await?;
    Ok(file.write_all(&bytes).await?)
}

async fn read_chunk(file: &mut (impl AsyncRead + Unpin)) -> Result<Chunk, BoxError> {
    let cut_short = |error: std::io::Error| match error.kind() {
        std::io::ErrorKind::UnexpectedEof => "the file is cut short".into(),
        _ => BoxError::from(error),
    };
    let length = file.read_u32().await.map_err(cut_short)?;
    let checksum = file.read_u64().await.map_err(cut_short)?;
    let mut bytes = Vec::new();
    if file.take(length.into()).read_to_end(&mut bytes).await? < length as usize {
        return Err("the file is cut short".into());
    }
    if xxh3_64(&bytes) != checksum {
        return Err("the file is damaged".into());
    }
    Ok(postcard::from_bytes(&bytes)?)
}
