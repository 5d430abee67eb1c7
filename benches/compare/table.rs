//! Markdown tables.

pub struct Table {
    title: String,
    columns: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(title: &str, columns: &[&str]) -> Self {
        Self { title: title.to_owned(), columns: columns.iter().map(ToString::to_string).collect(), rows: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// A table with no rows prints nothing.
    pub fn print(&self) {
        if !self.rows.is_empty() {
            println!("### {}\n\n| {} |\n|{}", self.title, self.columns.join(" | "), "---|".repeat(self.columns.len()));
            self.rows.iter().for_each(|row| println!("| {} |", row.join(" | ")));
            println!();
        }
    }
}

/// Three significant figures or so, with separators. What was not measured is NaN, and shows as a dash.
pub fn number(value: f64) -> String {
    match value.abs() {
        size if !size.is_finite() => "-".to_owned(),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => whole(value),
    }
}

pub fn whole(value: f64) -> String {
    let mut text = format!("{value:.0}");
    let sign = usize::from(value < 0.0);
    for place in (sign + 1..text.len().saturating_sub(2)).rev().step_by(3) {
        text.insert(place, ',');
    }
    text
}

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl Target {
    /// The cells for a figure, this target, and whether it is met.
    fn judge(self, figure: f64) -> [String; 3] {
        let (target, met) = match self {
            Self::AtLeast(least) => (format!("≥ {least}"), figure >= least),
            Self::AtMost(most) => (format!("≤ {most}"), figure <= most),
        };
        [number(figure), target, if met { "yes" } else { "**no**" }.to_owned()]
    }
}

/// A table of figures beside their targets.
pub struct Targets(Table);

impl Targets {
    pub fn new() -> Self {
        Self(Table::new("Targets", &["Figure", "Measured", "Target", "Met"]))
    }

    /// A figure that was not measured is left out.
    pub fn add(&mut self, name: &str, figure: f64, target: Target) {
        if !figure.is_nan() {
            self.0.row([name.to_owned()].into_iter().chain(target.judge(figure)));
        }
    }

    pub fn print(&self) {
        self.0.print();
    }
}
