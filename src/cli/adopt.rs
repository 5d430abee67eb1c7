//! Reads the CSV of `store adopt`, and gives its conversations to their callers.

use std::{collections::HashMap, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;

use crate::{
    agent::Caller,
    auth,
    config::Config,
    net::BoxError,
    protocol::read::MAX_ID_BYTES,
    store::{Store, StoreError},
    tasks::{self, Adoption, Ledger, SharedOrigins},
};

/// In the order of a file that has no heading.
const COLUMNS: [&str; 4] = ["agent", "context", "caller", "task"];
const MAX_SHOWN: usize = 20;
const AT_ONCE: usize = 64;

pub struct Line {
    number: u64,
    agent: Arc<str>,
    adoption: Adoption,
}

/// Where each of [`COLUMNS`] is.
type Layout = [Option<usize>; 4];

pub fn parse(bytes: &[u8], config: &Config) -> Result<Vec<Line>, BoxError> {
    // A byte order mark decides, as a spreadsheet's "Unicode text" is UTF-16.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err("it is not UTF-8. Save it as \"CSV UTF-8\"".into());
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let first_line = text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default().trim();
    let stated = first_line.trim_matches('"').strip_prefix("sep=").and_then(|rest| rest.bytes().next());
    let delimiter = stated.or_else(|| first_line.bytes().find(|byte| b",;\t".contains(byte))).unwrap_or(b',');
    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);

    let mut layout = None;
    let mut lines = Vec::new();
    let mut problems = Vec::new();
    for record in reader.from_reader(text.as_bytes()).records().skip(stated.is_some().into()) {
        let record = record?;
        // The reader's position is before any empty lines.
        let skipped = |at: &csv::Position| text[at.byte() as usize..].bytes().take_while(|byte| *byte == b'\n').count();
        let number = record.position().map_or(0, |at| at.line() + skipped(at) as u64);
        if record.iter().all(str::is_empty) {
            continue;
        }
        if layout.is_none() {
            layout = heading(&record)?;
            if layout.is_some() {
                continue;
            }
        }
        match read_line(number, &record, layout.get_or_insert([0, 1, 2, 3].map(Some)), config) {
            Ok(line) => lines.push(line),
            Err(problem) => problems.push((number, problem)),
        }
    }
    problems.extend(disagreements(&lines, config));
    refuse(problems)?;
    if lines.is_empty() { Err("it has no conversations".into()) } else { Ok(lines) }
}

/// `None` if the record is no heading.
fn heading(record: &csv::StringRecord) -> Result<Option<Layout>, String> {
    let names: Vec<_> = record.iter().map(|name| name.to_lowercase().replace([' ', '_', '-'], "")).collect();
    let layout = COLUMNS.map(|column| names.iter().position(|name| name.strip_suffix("id").unwrap_or(name) == column));
    if layout.iter().flatten().count() < 2 || record.iter().any(|cell| cell.contains('|')) {
        return Ok(None);
    }
    match layout[..3].iter().position(Option::is_none) {
        Some(missing) => Err(format!("its heading has no column `{}`", COLUMNS[missing])),
        None => Ok(Some(layout)),
    }
}

fn read_line(number: u64, record: &csv::StringRecord, layout: &Layout, config: &Config) -> Result<Line, String> {
    let cells = layout.map(|place| place.and_then(|place| record.get(place)).unwrap_or_default());
    if let Some(missing) = cells[..3].iter().position(|cell| cell.is_empty()) {
        return Err(format!("it has no {}; expected agent, context, caller and optionally task", COLUMNS[missing]));
    }
    // After a space, CSV takes quotes for text.
    let [agent, context, caller, task] =
        cells.map(|cell| cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell));
    if context.len().max(task.len()) > MAX_ID_BYTES {
        return Err(format!("an id is longer than {MAX_ID_BYTES} bytes"));
    }
    let agent = config
        .agents
        .keys()
        .find(|name| name.eq_ignore_ascii_case(agent))
        .ok_or_else(|| format!("there is no agent {agent:?}"))?;
    let caller = Caller::named(&auth::caller_name(config, caller)?);
    let adoption = Adoption { caller, context: context.into(), task: (!task.is_empty()).then(|| task.into()) };
    Ok(Line { number, agent: agent.0.clone(), adoption })
}

/// Lines that give one context or task to two callers, who would then both lose it.
fn disagreements(lines: &[Line], config: &Config) -> Vec<(u64, String)> {
    let origins: HashMap<_, _> = config.agents.iter().map(|(name, agent)| (&name.0, agent.origins())).collect();
    let mut first_lines = HashMap::new();
    let mut problems = Vec::new();
    for line in lines {
        let Adoption { context, task, caller } = &line.adoption;
        let contexts = origins[&line.agent].iter().map(|origin| ("context", &**origin, tasks::plain_spelling(context)));
        let tasks = task.iter().map(|task| ("task", &*line.agent, task.to_string()));
        let taken = contexts.chain(tasks).find_map(|id| {
            let kind = id.0;
            let first: &Line = first_lines.entry(id).or_insert(line);
            (first.adoption.caller.id != caller.id)
                .then(|| format!("line {} gives the {kind} to another caller", first.number))
        });
        problems.extend(taken.map(|problem| (line.number, problem)));
    }
    problems
}

fn refuse(mut problems: Vec<(u64, String)>) -> Result<(), BoxError> {
    if problems.is_empty() {
        return Ok(());
    }
    problems.sort();
    let shown: String = problems.iter().take(MAX_SHOWN).map(|(line, why)| format!("\n  line {line}: {why}")).collect();
    let more = problems.len().saturating_sub(MAX_SHOWN);
    let more = if more > 0 { format!("\n  and {more} more") } else { String::new() };
    Err(format!("nothing was adopted{shown}{more}").into())
}

pub async fn apply(store: Arc<dyn Store>, config: &Config, lines: &[Line], bar: &ProgressBar) -> Result<(), BoxError> {
    let origins = SharedOrigins::of(config);
    let ledger = |name: &Arc<str>| Ledger::new(store.clone(), config, name.clone(), origins.clone());
    let ledgers: HashMap<_, _> = config.agents.keys().map(|name| (&name.0, ledger(&name.0))).collect();
    // Each line is checked, and then adopted.
    bar.set_length(2 * lines.len() as u64);
    let objections = stream::iter(lines).map(async |line| {
        let objection = ledgers[&line.agent].objection_to(&line.adoption).await?;
        bar.inc(1);
        Ok::<_, StoreError>(objection.map(|why| (line.number, why.to_owned())))
    });
    refuse(objections.buffer_unordered(AT_ONCE).try_filter_map(async |found| Ok(found)).try_collect().await?)?;
    let adopt = async |line: &Line| ledgers[&line.agent].adopt(&line.adoption).await.map(|()| bar.inc(1));
    let adopted = stream::iter(lines).map(Ok).try_for_each_concurrent(AT_ONCE, adopt).await;
    adopted.map_err(|error| format!("{error}. Some lines were adopted, and adopting again does no harm"))?;
    Ok(store.sync().await?)
}
