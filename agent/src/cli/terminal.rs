//! All output. Text from a cluster or a repository passes through [`inert`], so the only escape
//! sequences that reach a terminal are our own.

use std::{
    collections::BTreeSet,
    env,
    fmt::Write as _,
    io::{self, ErrorKind, IsTerminal, Write},
    os::fd::AsFd,
    sync::atomic::{AtomicBool, Ordering},
};

use anstyle::{AnsiColor, Style};
use bundle_model::{
    api::Time,
    text::{is_active, roughly, spelled_out},
};
use clap::{Args, ValueEnum};
use serde::Serialize;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::runtime::masking::mask;

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARNING: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// Below this, text is not wrapped at all.
const NARROWEST: usize = 40;

static IS_CLOSED: AtomicBool = AtomicBool::new(false);

pub type Span<'a> = (Style, &'a str);

#[derive(Args, Clone, Copy, Default)]
pub struct Output {
    /// Print data for programs
    #[arg(long = "output", short = 'o', value_name = "FORMAT")]
    pub format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

/// A list in the shape that kubectl prints.
#[derive(Serialize)]
pub struct List<'a, T> {
    pub items: &'a [T],
}

impl Output {
    /// Prints `data` in the chosen format or, if there is none, what `draw` puts on a page.
    pub fn print(self, data: &impl Serialize, draw: impl FnOnce(&mut Page)) -> io::Result<()> {
        self.try_print(data, |page| {
            draw(page);
            Ok(())
        })
    }

    /// The same, for drawing that may fail.
    pub fn try_print(self, data: &impl Serialize, draw: impl FnOnce(&mut Page) -> io::Result<()>) -> io::Result<()> {
        match self.format {
            Some(Format::Json) => print(&to_json(data)?),
            Some(Format::Yaml) => print(&to_yaml(data)?),
            None => {
                let mut page = Page::for_stream(&io::stdout());
                draw(&mut page)?;
                print(&page.text)
            }
        }
    }
}

/// Text for one stream. Only for a terminal is it coloured and wrapped.
pub struct Page {
    text: String,
    has_colour: bool,
    width: usize,
}

impl Page {
    fn for_stream(stream: &(impl IsTerminal + AsFd)) -> Self {
        let is_refused = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let width = terminal_size::terminal_size_of(stream).map(|(width, _)| usize::from(width.0));
        Self {
            text: String::new(),
            has_colour: is_capable(stream) && !is_refused,
            width: width.filter(|width| *width >= NARROWEST).unwrap_or(usize::MAX),
        }
    }

    /// What `draw` puts on a page that has no colour and no width.
    pub fn plain(draw: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<String> {
        let mut page = Self { text: String::new(), has_colour: false, width: usize::MAX };
        draw(&mut page).map(|()| page.text)
    }

    pub fn line(&mut self, spans: &[Span<'_>]) {
        self.flow("", "  ", spans);
    }

    /// One line, broken between words. `first` starts it, and `rest` starts each continuation.
    pub fn flow(&mut self, first: &str, rest: &str, spans: &[Span<'_>]) {
        self.put(FAINT, first);
        let (mut column, room) = (first.width(), self.width.saturating_sub(rest.width()).max(1));
        let mut is_continued = false;
        for (style, text) in spans {
            let mut run = String::new();
            // A command in backticks stays on one line.
            let mut is_quoted = false;
            let is_break = |c| {
                is_quoted ^= c == '`';
                c == ' ' && !is_quoted
            };
            let joined =
                text.split('\n').enumerate().map(|(index, line)| if index == 0 { line } else { line.trim_start() });
            for word in inert(&joined.collect::<Vec<_>>().join(" ")).split_inclusive(is_break) {
                let fits_a_line = word.trim_end().width() <= room;
                for (index, c) in word.char_indices() {
                    let needed =
                        if index == 0 && fits_a_line { word.trim_end().width() } else { c.width().unwrap_or(0) };
                    if column + needed > self.width && column > rest.width() {
                        self.put(*style, &std::mem::take(&mut run));
                        self.end_line();
                        self.put(FAINT, rest);
                        (column, is_continued) = (rest.width(), true);
                    }
                    if !(c == ' ' && is_continued && column == rest.width()) {
                        run.push(c);
                        column += c.width().unwrap_or(0);
                    }
                }
            }
            self.put(*style, &run);
        }
        self.end_line();
    }

    /// Lines that are never broken, since they may be copied.
    pub fn exact(&mut self, indent: &str, style: Style, text: &str) {
        for line in text.split_terminator('\n') {
            self.put(FAINT, indent);
            self.put(style, &inert(line));
            self.text.push('\n');
        }
    }

    /// One line of a log, never broken. A tab, which stack traces are full of, is shown as spaces.
    pub fn log_line(&mut self, prefix: &str, text: &str) {
        self.put(FAINT, &inert(prefix));
        self.put(PLAIN, &inert(&text.replace('\t', "    ")));
        self.end_line();
    }

    pub fn blank(&mut self) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
    }

    /// Columns as kubectl aligns them, under a heading.
    pub fn table<const N: usize>(&mut self, headings: [&str; N], rows: impl Iterator<Item = [(Style, String); N]>) {
        let rows: Vec<_> = [headings.map(|heading| (PLAIN, heading.into()))].into_iter().chain(rows).collect();
        let width = |column: usize| rows.iter().map(|row| inert(&row[column].1).width()).max();
        for row in &rows {
            for (column, (style, text)) in row.iter().enumerate() {
                let text = inert(text);
                self.put(*style, &text);
                self.text.push_str(&" ".repeat(width(column).unwrap_or(0) + 3 - text.width()));
            }
            self.end_line();
        }
    }

    /// Replaces what the terminal shows, with as much as fits.
    pub fn clear_screen(&mut self) {
        if is_capable(&io::stdout()) {
            let height =
                terminal_size::terminal_size().map_or(usize::MAX, |(_, height)| usize::from(height.0).max(3) - 1);
            let lines: Vec<&str> = self.text.split_inclusive('\n').collect();
            if lines.len() > height {
                self.text = format!("{}({} more lines)\n", lines[..height - 1].concat(), lines.len() + 1 - height);
            }
            self.text.insert_str(0, "\x1b[H\x1b[2J");
        } else {
            self.blank();
        }
    }

    fn put(&mut self, style: Style, text: &str) {
        let (words, style) = (text.trim_end(), if self.has_colour { style } else { PLAIN });
        let style = if words.is_empty() { PLAIN } else { style };
        // Writing to a String cannot fail.
        let _ = write!(self.text, "{style}{words}{style:#}{}", &text[words.len()..]);
    }

    fn end_line(&mut self) {
        self.text.truncate(self.text.trim_end_matches(' ').len());
        self.text.push('\n');
    }
}

fn is_capable(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Text with control characters spelled out, and secret words masked.
pub fn inert(text: &str) -> String {
    spelled_out(&mask(text))
}

/// A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => IS_CLOSED.store(true, Ordering::Relaxed),
        written => written?,
    }
    Ok(())
}

/// Whether nobody reads what is printed any longer.
pub fn is_closed() -> bool {
    IS_CLOSED.load(Ordering::Relaxed)
}

/// One line of a command's result.
pub fn say(style: Style, text: &str) -> io::Result<()> {
    Output::default().print(&(), |page| page.line(&[(style, text)]))
}

/// Draws on standard error, for text that is no part of the result.
pub fn aside(write: impl FnOnce(&mut Page)) {
    let mut page = Page::for_stream(&io::stderr());
    write(&mut page);
    // There is nowhere left to report a failure to write.
    let _ = io::stderr().write_all(page.text.as_bytes());
}

pub fn progress(text: &str) {
    aside(|page| page.line(&[(FAINT, text)]));
}

pub fn warn(text: &str) {
    aside(|page| page.line(&[(WARNING, "warning: "), (PLAIN, text)]));
}

/// Prints what is worth knowing, and no fault.
pub fn note(text: &str) {
    aside(|page| page.line(&[(FAINT, "note: "), (PLAIN, text)]));
}

/// Prints an error. If it has several lines, the last is advice and is printed on its own.
pub fn error(text: &str) {
    let (cause, advice) = text.rsplit_once('\n').unwrap_or((text, ""));
    aside(|page| {
        page.line(&[(BAD, "error: "), (PLAIN, cause)]);
        if !advice.is_empty() {
            page.flow("", "", &[(PLAIN, advice)]);
        }
    });
}

fn to_json(data: &impl Serialize) -> io::Result<String> {
    let escape = |c: char| if c != '\n' && is_active(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    Ok(mask(&serde_json::to_string_pretty(data)?).chars().chain(['\n']).map(escape).collect())
}

/// YAML in which every character that a terminal acts on is escaped.
///
/// The writer escapes control characters, but not those that change the direction of text. Each of these is therefore
/// given to it after a byte order mark, which makes it write a double-quoted string, where an escape can replace both.
pub fn to_yaml(data: &impl Serialize) -> io::Result<String> {
    let is_directional = |c: &char| is_active(*c) && !c.is_control();
    let mut yaml = serde_saphyr::to_string(data).map_err(io::Error::other)?;
    let unescaped: BTreeSet<char> = yaml.chars().filter(is_directional).collect();
    if !unescaped.is_empty() || mask(&yaml) != yaml {
        let json = unescaped
            .iter()
            .fold(mask(&serde_json::to_string(data)?), |json, c| json.replace(*c, &format!("\u{feff}{c}")));
        yaml = serde_saphyr::to_string(&serde_json::from_str::<serde_json::Value>(&json)?).map_err(io::Error::other)?;
    }
    Ok(unescaped
        .iter()
        .fold(yaml, |yaml, c| yaml.replace(&format!("\\uFEFF{c}"), &format!("\\u{:04x}", u32::from(*c)))))
}

pub fn to_documents(documents: &[impl Serialize]) -> io::Result<String> {
    documents.iter().map(|document| Ok(format!("---\n{}", to_yaml(document)?))).collect()
}

pub fn age(time: &str) -> Option<String> {
    Some(roughly(Time::parse(time)?.until(crate::runtime::time())))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{is_active, to_yaml};

    #[test]
    fn yaml_stays_yaml_and_has_nothing_that_a_terminal_acts_on() {
        for c in ('\0'..'\u{2100}').filter(|c| is_active(*c) && !matches!(c, '\n' | '\t')) {
            let texts =
                [format!("a{c}"), format!("a\n{c}b\n"), format!("\\uFEFF{c}\u{feff}{c}"), format!("{c}a ").repeat(99)];
            let data = json!({"texts": texts, format!("key{c}"): 1});
            let yaml = to_yaml(&data).unwrap();
            assert!(!yaml.starts_with('{') && !yaml.contains(c), "{yaml:?}");
            assert_eq!(bundle_model::yaml::documents(yaml.as_bytes()).unwrap()[0].value, data, "{yaml:?}");
        }
    }
}
