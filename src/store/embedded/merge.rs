//! Reads several sorted runs of rows as one.

use std::cmp::Ordering;

use lsm_tree::Slice;

use super::{
    Result, damaged,
    row::{self, Row},
};

/// Rows in order, packed end to end, some at a time.
pub type Chunks = Box<dyn Iterator<Item = Result<Slice>>>;

struct Cursor {
    rest: Chunks,
    chunk: Slice,
    offset: usize,
    len: usize,
    rank: u128,
}

impl Cursor {
    #[inline]
    fn row(&self) -> Result<Row<'_>> {
        Row::first(&self.chunk[self.offset..]).ok_or_else(damaged)
    }

    /// Moves to the next row, if there is one.
    #[inline]
    fn advance(&mut self) -> Result<bool> {
        self.offset += self.len;
        if self.offset == self.chunk.len() {
            let Some(chunk) = self.rest.next() else { return Ok(false) };
            (self.chunk, self.offset) = (chunk?, 0);
        }
        let row = self.row()?;
        (self.len, self.rank) = (row.bytes.len(), row::rank(row.name));
        Ok(true)
    }

    #[inline]
    fn compare(&self, other: &Self) -> Result<Ordering> {
        Ok(match self.rank.cmp(&other.rank) {
            Ordering::Equal => self.row()?.name.cmp(other.row()?.name),
            unequal => unequal,
        })
    }
}

/// Visits each name from `from` on, with its row from the first source that has it, until `visit` says false.
pub fn merge(sources: Vec<Chunks>, from: &[u8], mut visit: impl FnMut(Row) -> Result<bool>) -> Result<()> {
    let mut cursors = Vec::with_capacity(sources.len());
    for rest in sources {
        let mut cursor = Cursor { rest, chunk: Slice::from(&[][..]), offset: 0, len: 0, rank: 0 };
        while cursor.advance()? {
            if cursor.rank >= row::rank(from) && cursor.row()?.name >= from {
                cursors.push(cursor);
                break;
            }
        }
    }
    while !cursors.is_empty() {
        // There are too few sources for a heap to pay.
        let (mut lowest, mut index) = (0, 1);
        while index < cursors.len() {
            match cursors[index].compare(&cursors[lowest])? {
                Ordering::Less => (lowest, index) = (index, index + 1),
                Ordering::Greater => index += 1,
                Ordering::Equal if cursors[index].advance()? => index += 1,
                Ordering::Equal => drop(cursors.remove(index)),
            }
        }
        if !visit(cursors[lowest].row()?)? {
            break;
        }
        if !cursors[lowest].advance()? {
            cursors.remove(lowest);
        }
    }
    Ok(())
}
