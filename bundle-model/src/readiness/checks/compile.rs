//! Parses an expression within limits, and rewrites it to pay for all that it reads, loops over and calls.

use std::{collections::BTreeSet, mem::take};

use cel::{
    IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, SelectExpr, operators},
    parser::{
        PrattParser,
        pratt_parser::{Lexer, Token, TokenKind},
    },
};

use super::runtime::{self, CALL, HAS, OBJECT, Program, RANGE, READ, VALUE_COST};

const MAX_LENGTH: usize = 4096;
/// The parser's own limit on depth does not count chains such as `a ? b : c ? d : e`. This one bounds them.
const MAX_TOKENS: usize = 512;
const MAX_DEPTH: u16 = 32;

/// What `has(status)` is parsed as, since CEL's own `has` takes no top-level field. It keeps every column in place.
const HAS_FIELD: &str = "HAS";
const TYPES: [&str; 9] = ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "uint"];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CompileError {
    #[error("it is longer than {MAX_LENGTH} bytes")]
    TooLong,
    #[error("it has more than {MAX_TOKENS} tokens")]
    TooManyTokens,
    #[error("it nests more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("at {place} of the expression: {message}")]
    Syntax { place: String, message: String },
    #[error("there is no function {0}")]
    UnknownFunction(String),
    #[error("a pattern of matches is not valid, or is too large")]
    Pattern,
    #[error("it builds a message, and no message types are known")]
    Message,
}

pub(super) fn compile(source: &str) -> Result<Program<'_>, CompileError> {
    let parser = PrattParser::new().max_recursion_depth(MAX_DEPTH).enable_optional_syntax(true);
    let mut root = parser.parse(&screen(source)?).map_err(|errors| match errors.errors.first() {
        Some(error) if error.pos.0 > 0 => {
            CompileError::Syntax { place: format!("{}:{}", error.pos.0, error.pos.1), message: error.msg.clone() }
        }
        // Only the parser's limits have no place.
        _ => CompileError::TooDeep,
    })?;
    let mut rewriter = Rewriter::default();
    rewriter.visit(&mut root, 0)?;
    Ok(Program { source, root, fields: rewriter.fields })
}

/// The text to parse, if the parser can be trusted with it. Its tokens for bad input may end within a character.
fn screen(source: &str) -> Result<String, CompileError> {
    use TokenKind::{TokComment, TokEnd, TokIdent, TokLeftParen, TokRightParen, TokWhitespace};
    if source.len() > MAX_LENGTH {
        return Err(CompileError::TooLong);
    }
    let mut lexer = Lexer::new(source);
    let mut tokens: Vec<Token> = Vec::new();
    while tokens.last().is_none_or(|token| token.kind != TokEnd) {
        tokens.extend(Some(lexer.lex()).filter(|token| !matches!(token.kind, TokWhitespace | TokComment)));
        if let Some(error) = lexer.get_error() {
            let before = &source[..source.floor_char_boundary(error.start)];
            let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
            let place = format!("{}:{column}", before.matches('\n').count() + 1);
            return Err(CompileError::Syntax { place, message: error.message.clone() });
        } else if tokens.len() > MAX_TOKENS + 1 {
            return Err(CompileError::TooManyTokens);
        }
    }
    let mut text = source.to_owned();
    for call in tokens.windows(4) {
        let name = call[0].start..call[0].end;
        let is_on_a_name = call.iter().map(|token| token.kind).eq([TokIdent, TokLeftParen, TokIdent, TokRightParen]);
        if is_on_a_name && source.get(name.clone()) == Some(operators::HAS) {
            text.replace_range(name, HAS_FIELD);
        }
    }
    Ok(text)
}

#[derive(Default)]
struct Rewriter {
    /// The variables of the enclosing loops.
    bound: Vec<String>,
    /// The top-level fields that the expression reads.
    fields: BTreeSet<String>,
    /// The cost of evaluating once all that has been visited.
    cost: usize,
}

impl Rewriter {
    fn visit(&mut self, node: &mut IdedExpr, depth: u16) -> Result<(), CompileError> {
        let is_read = is_path(node);
        self.rewrite(node, depth)?;
        if is_read {
            *node = call(READ, vec![take(node)]);
        }
        Ok(())
    }

    fn rewrite(&mut self, node: &mut IdedExpr, depth: u16) -> Result<(), CompileError> {
        if depth == MAX_DEPTH {
            return Err(CompileError::TooDeep);
        }
        let depth = depth + 1;
        self.cost += VALUE_COST;
        match &mut node.expr {
            Expr::Ident(name) if self.is_field(name) => {
                self.cost += name.len();
                self.fields.insert(name.clone());
                let (operand, field) = (Box::new(object()), take(name));
                node.expr = Expr::Select(SelectExpr { operand, field, test: false });
            }
            Expr::Ident(name) => self.cost += name.len(),
            Expr::Literal(LiteralValue::String(text)) => self.cost += text.inner().len(),
            Expr::Literal(LiteralValue::Bytes(bytes)) => self.cost += bytes.inner().len(),
            Expr::Literal(_) => {}
            Expr::Select(select) => {
                self.cost += select.field.len();
                self.rewrite(&mut select.operand, depth)?;
                if take(&mut select.test) {
                    *node = presence(take(node));
                }
            }
            Expr::Call(parts) => *node = self.call(take(parts), depth)?,
            Expr::Comprehension(parts) => self.comprehension(parts, depth)?,
            Expr::List(list) => list.elements.iter_mut().try_for_each(|element| self.visit(element, depth))?,
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    let EntryExpr::MapEntry(entry) = &mut entry.expr else { return Err(CompileError::Message) };
                    self.visit(&mut entry.key, depth)?;
                    self.visit(&mut entry.value, depth)?;
                }
            }
            Expr::Struct(_) | Expr::Unspecified => return Err(CompileError::Message),
        }
        Ok(())
    }

    /// Whether a name stands for a top-level field of the object.
    fn is_field(&self, name: &str) -> bool {
        !is_accumulator(name) && !TYPES.contains(&name) && !self.bound.iter().any(|bound| bound == name)
    }

    fn call(&mut self, parts: CallExpr, depth: u16) -> Result<IdedExpr, CompileError> {
        let CallExpr { func_name: mut name, target, mut args } = parts;
        if let (HAS_FIELD, None, [field]) = (name.as_str(), &target, args.as_mut_slice()) {
            self.rewrite(field, depth)?;
            return Ok(presence(take(field)));
        }
        if let Some(target) = target {
            match &target.expr {
                Expr::Ident(space) if runtime::is_function(&format!("{space}.{name}")) => {
                    name = format!("{space}.{name}");
                }
                _ => args.insert(0, *target),
            }
        }
        let mut rest = args.iter_mut();
        // `status.?phase` must also work on an object that has no status.
        if [operators::OPT_SELECT, operators::OPT_INDEX].contains(&name.as_str())
            && let Some(operand) = rest.next()
        {
            match &operand.expr {
                Expr::Ident(field) if self.is_field(field) => {
                    self.fields.insert(field.clone());
                    *operand = call(READ, vec![call(operators::OPT_SELECT, vec![object(), text(field)])]);
                }
                _ => self.visit(operand, depth)?,
            }
        }
        rest.try_for_each(|arg| self.visit(arg, depth))?;

        let is_operator = name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.');
        if is_operator {
            return Ok(call(&name, args));
        } else if !runtime::is_function(&name) {
            return Err(CompileError::UnknownFunction(name));
        } else if let ("matches", [_, pattern]) = (name.as_str(), args.as_slice())
            && let Expr::Literal(LiteralValue::String(pattern)) = &pattern.expr
        {
            runtime::pattern(pattern.inner()).ok_or(CompileError::Pattern)?;
        }
        args.insert(0, text(&name));
        Ok(call(CALL, args))
    }

    /// Only the range and the step have what the user wrote. The other parts come from the macro.
    fn comprehension(&mut self, parts: &mut ComprehensionExpr, depth: u16) -> Result<(), CompileError> {
        let is_all = matches!(&parts.loop_step.expr, Expr::Call(step) if step.func_name == operators::LOGICAL_AND);
        let needs_items = is_all && matches!(parts.iter_range.expr, Expr::Comprehension(_));
        self.visit(&mut parts.iter_range, depth)?;
        let before = self.cost;
        self.bound.push(parts.iter_var.clone());
        self.visit(&mut parts.loop_step, depth)?;
        self.bound.pop();
        let step_cost = literal(LiteralValue::UInt(((self.cost - before) as u64).into()));
        let needs_items = literal(LiteralValue::Boolean(needs_items.into()));
        parts.iter_range = call(RANGE, vec![take(&mut parts.iter_range), step_cost, needs_items]);
        Ok(())
    }
}

/// Whether it is a variable, or a field within one.
fn is_path(mut node: &IdedExpr) -> bool {
    while let Expr::Select(SelectExpr { operand, test: false, .. }) = &node.expr {
        node = operand;
    }
    matches!(&node.expr, Expr::Ident(name) if !is_accumulator(name))
}

/// A macro's own variable. The evaluator knows a loop by where this stands, so it is left alone.
fn is_accumulator(name: &str) -> bool {
    name.starts_with('@')
}

/// The test for a path, which is false if any field on the way is absent.
fn presence(mut path: IdedExpr) -> IdedExpr {
    let mut args = Vec::new();
    while let Expr::Select(select) = &mut path.expr {
        args.push(text(&select.field));
        path = take(&mut *select.operand);
    }
    args.push(path);
    args.reverse();
    call(HAS, args)
}

fn call(name: &str, args: Vec<IdedExpr>) -> IdedExpr {
    IdedExpr { id: 0, expr: Expr::Call(CallExpr { func_name: name.into(), target: None, args }) }
}

fn object() -> IdedExpr {
    IdedExpr { id: 0, expr: Expr::Ident(OBJECT.into()) }
}

fn text(text: &str) -> IdedExpr {
    literal(LiteralValue::String(text.to_owned().into()))
}

fn literal(value: LiteralValue) -> IdedExpr {
    IdedExpr { id: 0, expr: Expr::Literal(value) }
}
