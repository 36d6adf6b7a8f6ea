//! From the text of a template to its tree.

use serde_json::Value;

use super::{TemplateError::Syntax, error::Result, literal};

pub(super) const MAX_DEPTH: usize = 48;

pub(super) enum Node {
    Text(String),
    Action(Pipeline),
    /// `if`, or `with`.
    Branch {
        test: Pipeline,
        rebinds_dot: bool,
        then: Vec<Node>,
        otherwise: Vec<Node>,
    },
    Range {
        over: Pipeline,
        body: Vec<Node>,
        otherwise: Vec<Node>,
    },
}

#[derive(Default)]
pub(super) struct Pipeline {
    /// The variables that take its value.
    pub variables: Vec<String>,
    /// `:=` rather than `=`.
    pub declares: bool,
    pub commands: Vec<Vec<Operand>>,
}

/// All but the first two are followed by the fields to descend into.
pub(super) enum Operand {
    Literal(Value),
    Function(String),
    Dot(Vec<String>),
    /// The name is empty for `$`.
    Variable(String, Vec<String>),
    Group(Pipeline, Vec<String>),
}

pub(super) fn parse(template: &str) -> Result<Vec<Node>> {
    match (Parser { rest: template }).block(0)? {
        (nodes, Ending::Input) => Ok(nodes),
        _ => Err(Syntax("there is an else or end with nothing to close")),
    }
}

/// What ended a block. After `Else` the action is still open.
#[derive(PartialEq)]
enum Ending {
    Input,
    Else,
    End,
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn block(&mut self, depth: usize) -> Result<(Vec<Node>, Ending)> {
        let mut nodes = Vec::new();
        while let Some((mut text, action)) = self.rest.split_once("${") {
            self.rest = action;
            if let Some(trimmed) = action.strip_prefix('-').filter(|after| after.starts_with(char::is_whitespace)) {
                (text, self.rest) = (text.trim_end(), trimmed);
            }
            nodes.push(Node::Text(text.into()));
            if self.eat("/*") {
                self.rest = self.rest.split_once("*/").ok_or(Syntax("a comment is not closed"))?.1;
                self.close()?;
            } else if self.keyword("end") {
                return self.close().map(|()| (nodes, Ending::End));
            } else if self.keyword("else") {
                return Ok((nodes, Ending::Else));
            } else if let Some(control) = self.control(depth)? {
                nodes.push(control);
            } else {
                nodes.push(Node::Action(self.pipeline(depth)?));
                self.close()?;
            }
        }
        nodes.push(Node::Text(std::mem::take(&mut self.rest).into()));
        Ok((nodes, Ending::Input))
    }

    /// An `if`, `with` or `range`, up to and including its `end`.
    fn control(&mut self, depth: usize) -> Result<Option<Node>> {
        let Some(keyword) = ["if", "with", "range"].into_iter().find(|word| self.keyword(word)) else {
            return Ok(None);
        };
        let pipeline = self.pipeline(depth)?;
        self.close()?;
        let (then, ending) = self.block(depth + 1)?;
        let (otherwise, ending) = match ending {
            Ending::Else => match self.control(depth + 1)? {
                Some(chained) => (vec![chained], Ending::End),
                None => self.close().and_then(|()| self.block(depth + 1))?,
            },
            ending => (Vec::new(), ending),
        };
        match (ending, keyword) {
            (Ending::End, "range") => Ok(Some(Node::Range { over: pipeline, body: then, otherwise })),
            (Ending::End, _) => {
                Ok(Some(Node::Branch { test: pipeline, rebinds_dot: keyword == "with", then, otherwise }))
            }
            _ => Err(Syntax("an if, with or range has no end")),
        }
    }

    fn pipeline(&mut self, depth: usize) -> Result<Pipeline> {
        if depth > MAX_DEPTH {
            return Err(Syntax("it is nested too deeply"));
        }
        let mut pipeline = self.assignment().unwrap_or_default();
        loop {
            let mut command = Vec::new();
            while let Some(operand) = self.operand(depth)? {
                command.push(operand);
            }
            if command.is_empty() {
                return Err(Syntax(
                    "a value is missing; write ${`${`} for a literal ${, or set helm.disablePreProcess",
                ));
            }
            pipeline.commands.push(command);
            if !self.eat("|") {
                return Ok(pipeline);
            }
        }
    }

    /// Consumes `$a :=`, `$a, $b :=` or `$a =`, or else nothing.
    fn assignment(&mut self) -> Option<Pipeline> {
        let mut ahead = Self { rest: self.rest };
        let mut variables = Vec::new();
        while (variables.is_empty() || ahead.eat(",")) && ahead.eat("$") {
            variables.push(ahead.word().to_owned());
        }
        let declares = ahead.eat(":=");
        (!variables.is_empty() && (declares || ahead.eat("="))).then(|| {
            self.rest = ahead.rest;
            Pipeline { variables, declares, commands: Vec::new() }
        })
    }

    fn operand(&mut self, depth: usize) -> Result<Option<Operand>> {
        self.rest = self.rest.trim_start();
        let is_number = self.rest.trim_start_matches(['-', '+', '.']).starts_with(|c: char| c.is_ascii_digit());
        Ok(Some(if self.eat("(") {
            let inner = self.pipeline(depth + 1)?;
            self.eat(")").then(|| Operand::Group(inner, self.fields())).ok_or(Syntax("a parenthesis is not closed"))?
        } else if self.eat("$") {
            Operand::Variable(self.word().into(), self.fields())
        } else if is_number {
            self.literal(literal::number)?
        } else if self.rest.starts_with('.') {
            let fields = self.fields();
            if fields.is_empty() {
                self.eat(".");
            }
            Operand::Dot(fields)
        } else if self.eat("`") {
            let (raw, rest) = self.rest.split_once('`').ok_or(Syntax("a string is not closed"))?;
            self.rest = rest;
            Operand::Literal(raw.into())
        } else if self.rest.starts_with(['"', '\'']) {
            self.literal(literal::quoted)?
        } else {
            match self.word() {
                "" => return Ok(None),
                "nil" => Operand::Literal(Value::Null),
                word @ ("true" | "false") => Operand::Literal((word == "true").into()),
                name => Operand::Function(name.into()),
            }
        }))
    }

    fn literal(&mut self, read: fn(&str) -> Option<(Value, &str)>) -> Result<Operand> {
        let (value, rest) = read(self.rest).ok_or(Syntax("a string or number is malformed"))?;
        self.rest = rest;
        Ok(Operand::Literal(value))
    }

    fn fields(&mut self) -> Vec<String> {
        let mut fields = Vec::new();
        while let Some(rest) = self.rest.strip_prefix('.').filter(|rest| rest.starts_with(is_word)) {
            self.rest = rest;
            fields.push(self.word().into());
        }
        fields
    }

    fn close(&mut self) -> Result<()> {
        if self.eat("-}") {
            self.rest = self.rest.trim_start();
        } else if !self.eat("}") {
            return Err(Syntax("an action does not end with }; for a key with - or /, use index"));
        }
        Ok(())
    }

    fn word(&mut self) -> &'a str {
        let (word, rest) = self.rest.split_at(self.rest.find(|c| !is_word(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        word
    }

    fn keyword(&mut self, word: &str) -> bool {
        !self.rest.trim_start().strip_prefix(word).is_some_and(|after| after.starts_with(is_word)) && self.eat(word)
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
