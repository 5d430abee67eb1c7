//! Answers reads.

use bytes::Bytes;

use super::{
    Result,
    database::Database,
    request::{Read, Reply},
    row::{self, Name, RECEIPTS, Row, Time},
    runs::{CHEAP_RUNS, Group},
    status::Status,
};
use crate::store::{Change, Field, Key, Page, Portion, Selected, Selection};

const PAGE_ROWS: usize = 2048;
const PAGE_BYTES: u64 = 4 << 20;
/// A count that has to read more than this has the writer count the group's runs, for the next time.
const CHEAP_ROWS: u64 = 1024;

/// `recount` is told of a list's group that was costly to count.
pub fn answer(status: &Status, read: Read, recount: impl Fn(Group)) -> Result<Reply> {
    let database = status.database()?;
    let now = row::now();
    Ok(match read {
        Read::Get(key, fields) => {
            let value = |field: &Field| Ok(database.get(&row::name(key, field), now)?.as_ref().map(value_of));
            Reply::Values(fields.iter().map(value).collect::<Result<_>>()?)
        }
        Read::Scan(key, cursor) => Reply::Page(scan(&database, key, &cursor.unwrap_or_default(), now)?),
        Read::Select(key, selection) => Reply::Selected(select(status, &database, key, &selection, recount)?),
    })
}

fn value_of(row: &Row) -> Bytes {
    Bytes::copy_from_slice(row.value())
}

/// Takes rows until they fill a page.
pub fn next_page(rows: &mut impl Iterator<Item = Result<Row>>) -> Result<Vec<Row>> {
    let mut page = Vec::new();
    let mut bytes = 0;
    while page.len() < PAGE_ROWS
        && bytes < PAGE_BYTES
        && let Some(row) = rows.next().transpose()?
    {
        bytes += row.size();
        page.push(row);
    }
    Ok(page)
}

fn scan(database: &Database, key: Key, from: &[u8], now: Time) -> Result<Page> {
    let mut rows = database.unexpired_in(row::name(key, from)..row::end_of(&row::name(key, &[])), now).fuse();
    let page = next_page(&mut rows)?.iter().map(|row| (row.field().into(), value_of(row))).collect();
    Ok(Page { rows: page, next: rows.next().transpose()?.map(|next| Bytes::copy_from_slice(next.field())) })
}

fn select(
    status: &Status,
    database: &Database,
    key: Key,
    selection: &Selection,
    recount: impl Fn(Group),
) -> Result<Selected> {
    let now = row::now();
    let mut fields = Vec::new();
    let mut total = 0;
    for &group_byte in &selection.groups {
        let prefix = row::name(key, &[group_byte]);
        let Ok(group) = Group::try_from(&prefix[..]) else { continue };
        let name = |place: &Field| prefix.iter().chain(place).copied().collect::<Name>();
        let wanted = name(&selection.from)..selection.before.as_ref().map_or_else(|| row::end_of(&prefix), name);
        let plan = status.runs.lock().plan(&group, &wanted, selection.limit, now);

        let is_scattered = plan.to_count.len() > CHEAP_RUNS;
        let mut rows = plan.to_count.into_iter().flat_map(|names| database.unexpired_in(names, now));
        let read = rows.try_fold(0, |count, row| row.map(|_| count + 1))?;
        if is_scattered || read > CHEAP_ROWS {
            recount(group);
        }
        total += plan.counted + read;

        let to_read = plan.to_read.into_iter().filter(|names| plan.counted + read > 0 && !names.is_empty());
        for row in to_read.flat_map(|names| database.unexpired_in(names, now).rev()).take(selection.limit) {
            fields.push(row?.field().into());
        }
    }
    Ok(Selected::of(fields, total, selection))
}

/// Gives `take` every row as of now, a portion at a time, for as long as it says true.
pub fn dump(status: &Status, mut take: impl FnMut(Portion) -> bool) -> Result<()> {
    let size = status.size().max(1);
    let mut rows = status.database()?.unexpired_in(Name::new()..Name::from_slice(&[RECEIPTS]), row::now()).fuse();
    let mut given = 0;
    while let page @ [_, ..] = &next_page(&mut rows)?[..] {
        let now = row::now();
        let change = |row: &Row| {
            Some(Change::put(
                row::key_in(&row.name)?,
                row.field(),
                row.value().to_vec(),
                row::lifetime(now, row.expiry()),
            ))
        };
        given += page.iter().map(Row::size).sum::<u64>();
        if !take(Portion { rows: page.iter().filter_map(change).collect(), progress: given as f32 / size as f32 }) {
            break;
        }
    }
    Ok(())
}
