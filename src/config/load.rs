//! Reads the file and what it names, and says where in it a problem is.

use std::{
    cell::RefCell,
    path::{Path, PathBuf},
};

use super::Config;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

/// Something wrong with the value at a key.
#[derive(Debug)]
pub struct Problem {
    path: Vec<String>,
    message: String,
}

impl Problem {
    pub fn at(path: &[&str], message: impl std::fmt::Display) -> Self {
        Self { path: path.iter().map(|&step| step.to_owned()).collect(), message: message.to_string() }
    }
}

/// A configuration file, and the files that it named when it was last loaded.
pub struct Source {
    path: PathBuf,
    text: String,
    named: Vec<PathBuf>,
}

thread_local! {
    /// The folder that paths start at and the files read so far. serde has no other way to hand a value context.
    static LOADING: RefCell<(PathBuf, Vec<PathBuf>)> = RefCell::default();
}

pub(super) fn read_file(path: &str) -> Result<String, String> {
    LOADING.with_borrow_mut(|(folder, named)| {
        let path = folder.join(path);
        named.push(path.clone());
        read_text(&path)
    })
}

fn read_text(path: &Path) -> Result<String, String> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(text.trim_start_matches('\u{FEFF}').to_owned())
}

impl Source {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), text: String::new(), named: Vec::new() }
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// The file itself, and each file that it names.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.path).chain(&self.named)
    }

    pub fn load(&mut self) -> Result<Config, ConfigError> {
        self.text = read_text(&self.path).map_err(ConfigError)?;
        LOADING.set((self.folder().to_owned(), Vec::new()));
        let parsed = toml::from_str::<Config>(&self.text);
        self.named = LOADING.take().1;
        let config = parsed.map_err(|error| self.error_at(error.span().map(|span| span.start), error.message()))?;
        config.check().map_err(|problem| self.locate(&problem))?;
        Ok(config)
    }

    /// Gives a problem the line of its key, or of the nearest table above it that the file has.
    pub fn locate(&self, problem: &Problem) -> ConfigError {
        use toml::de::{DeTable, DeValue};
        let root = DeTable::parse(&self.text).ok().map(|table| DeValue::Table(table.into_inner()));
        let mut value = root.as_ref();
        let mut offset = None;
        for step in &problem.path {
            let child = value.and_then(|value| match step.parse::<usize>() {
                Ok(index) if value.is_array() => value.get(index),
                _ => value.get(step.as_str()),
            });
            offset = child.map(|child| child.span().start).or(offset);
            value = child.map(toml::Spanned::get_ref);
        }
        let file = value.and_then(DeValue::as_str).filter(|path| self.named.contains(&self.folder().join(path)));
        let file = file.map(|path| format!(" ({path})")).unwrap_or_default();
        self.error_at(offset, &format!("{}{file}: {}", problem.path.join("."), problem.message))
    }

    /// The line itself is not shown: it may hold a secret that does not belong there.
    fn error_at(&self, offset: Option<usize>, message: &str) -> ConfigError {
        let before = &self.text.as_bytes()[..offset.unwrap_or(0).min(self.text.len())];
        let line = 1 + memchr::memchr_iter(b'\n', before).count();
        ConfigError(format!("{}:{line}: {}", self.path.display(), message.trim_end()))
    }
}
