//! Go's templates between `${` and `}`, over JSON values.
//!
//! A missing key is an error. No function reads a clock, the environment or a source of randomness,
//! so one cluster always gives the same values. Errors name functions and keys, never values.

mod case;
mod encodings;
mod error;
mod format;
mod functions;
mod literal;
mod numbers;
mod parse;
mod patterns;
mod printf;
mod text;

pub use error::{MAX_BYTES, TemplateError};
use serde_json::Value;

use self::{
    error::Result,
    parse::{Node, Operand, Pipeline},
};
use crate::yaml;

/// What a call of a `regex` or `mustRegex` function counts as, since it compiles its pattern.
const PATTERN_COST: usize = 32 << 10;

/// Runs templates against one context, within one budget.
pub struct Evaluator<'a> {
    context: &'a Value,
    variables: Vec<(String, Value)>,
    budget: usize,
}

impl<'a> Evaluator<'a> {
    pub fn new(context: &'a Value) -> Self {
        Self { context, variables: Vec::new(), budget: MAX_BYTES }
    }

    pub fn render(&mut self, template: &str) -> Result<String> {
        let mut output = String::new();
        self.variables.clear();
        self.block(&parse::parse(template)?, self.context, &mut output)?;
        Ok(output)
    }

    /// Charges the budget. Every step costs at least 8 bytes, so the budget bounds time as well.
    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.budget = self.budget.checked_sub(bytes.saturating_add(8)).ok_or(TemplateError::TooLarge)?;
        Ok(())
    }

    fn block(&mut self, nodes: &[Node], dot: &Value, output: &mut String) -> Result<()> {
        let scope = self.variables.len();
        self.spend(0)?;
        nodes.iter().try_for_each(|node| self.node(node, dot, output))?;
        self.variables.truncate(scope);
        Ok(())
    }

    fn node(&mut self, node: &Node, dot: &Value, output: &mut String) -> Result<()> {
        match node {
            Node::Text(text) => {
                self.spend(text.len())?;
                output.push_str(text);
            }
            Node::Action(pipeline) => match self.bind(pipeline, dot)? {
                _ if !pipeline.variables.is_empty() => {}
                Value::Null => output.push_str("<no value>"),
                value => output.push_str(&format::display(&value)),
            },
            Node::Branch { test, rebinds_dot, then, otherwise } => {
                let value = self.bind(test, dot)?;
                if functions::is_true(&value) {
                    self.block(then, if *rebinds_dot { &value } else { dot }, output)?;
                } else {
                    self.block(otherwise, dot, output)?;
                }
            }
            Node::Range { over, body, otherwise } => {
                let collection = match self.pipeline(over, dot)? {
                    count if count.is_i64() => {
                        self.charged(numbers::sequence(0, numbers::integer(&count), 1).collect())?
                    }
                    other => other,
                };
                let entries: Vec<(Value, Value)> = match collection {
                    Value::Array(items) => items.into_iter().enumerate().map(|(at, item)| (at.into(), item)).collect(),
                    Value::Object(map) => map.into_iter().map(|(key, item)| (key.into(), item)).collect(),
                    Value::Null => Vec::new(),
                    _ => return Err(TemplateError::Arguments("range".into())),
                };
                if entries.is_empty() {
                    self.block(otherwise, dot, output)?;
                }
                for (key, item) in entries {
                    let scope = self.variables.len();
                    self.variables.extend(over.variables.iter().rev().cloned().zip([item.clone(), key]));
                    self.block(body, &item, output)?;
                    self.variables.truncate(scope);
                }
            }
        }
        Ok(())
    }

    fn bind(&mut self, pipeline: &Pipeline, dot: &Value) -> Result<Value> {
        let value = self.pipeline(pipeline, dot)?;
        for name in &pipeline.variables {
            if pipeline.declares {
                self.variables.push((name.clone(), value.clone()));
            } else {
                *self.variable(name)? = value.clone();
            }
        }
        Ok(value)
    }

    fn variable(&mut self, name: &str) -> Result<&mut Value> {
        let found = self.variables.iter_mut().rev().find(|(known, _)| known == name);
        found.map(|(_, value)| value).ok_or_else(|| TemplateError::UnknownVariable(name.into()))
    }

    fn pipeline(&mut self, pipeline: &Pipeline, dot: &Value) -> Result<Value> {
        let mut piped = None;
        for command in &pipeline.commands {
            piped = Some(match (command.as_slice(), piped) {
                ([Operand::Function(name), arguments @ ..], piped) => self.call(name, arguments, piped, dot)?,
                ([operand], None) => self.operand(operand, dot)?,
                _ => return Err(TemplateError::Syntax("only a function takes arguments")),
            });
        }
        Ok(piped.unwrap_or_default())
    }

    fn call(&mut self, name: &str, given: &[Operand], piped: Option<Value>, dot: &Value) -> Result<Value> {
        let mut arguments = Vec::new();
        for operand in given {
            let value = self.operand(operand, dot)?;
            // These two stop at the argument that decides, so a later one may rely on it.
            if matches!((name, functions::is_true(&value)), ("and", false) | ("or", true)) {
                return Ok(value);
            }
            arguments.push(value);
        }
        arguments.extend(piped);
        self.spend(if name.to_lowercase().contains("regex") { PATTERN_COST } else { 0 })?;
        let result = functions::call(name, &arguments)?;
        self.charged(result)
    }

    fn operand(&mut self, operand: &Operand, dot: &Value) -> Result<Value> {
        let value = match operand {
            Operand::Literal(value) => value.clone(),
            Operand::Function(name) => return self.call(name, &[], None, dot),
            Operand::Dot(fields) => descend(dot, fields)?,
            Operand::Variable(name, fields) if name.is_empty() => descend(self.context, fields)?,
            Operand::Variable(name, fields) => descend(self.variable(name)?, fields)?,
            Operand::Group(pipeline, fields) => descend(&self.bind(pipeline, dot)?, fields)?,
        };
        self.charged(value)
    }

    fn charged(&mut self, value: Value) -> Result<Value> {
        self.spend(if yaml::height(&value) > parse::MAX_DEPTH { MAX_BYTES } else { yaml::content_size(&value) })?;
        Ok(value)
    }
}

fn descend(start: &Value, fields: &[String]) -> Result<Value> {
    let missing = |field: &String| TemplateError::MissingKey(field.clone());
    fields.iter().try_fold(start, |value, field| value.get(field).ok_or_else(|| missing(field))).cloned()
}
