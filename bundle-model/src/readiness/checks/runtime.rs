//! Evaluates a compiled expression on an object, within a budget.
//!
//! Cost is counted in bytes, and paid before the work is done. It depends on the expression and the object alone.

use std::{
    collections::{BTreeSet, HashMap},
    mem::take,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
};

use cel::{
    Context, Env, ExecutionError, FunctionContext, IdedExpr,
    common::{
        types::{
            CelBool, CelBytes, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelOptional, CelString, CelUInt,
        },
        value::{CowVal, Val},
    },
    extensions,
};
use itertools::Itertools;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;

const BUDGET: usize = 8 << 20;
/// The cost of one step, or of one value apart from its text.
pub(super) const VALUE_COST: usize = 64;
/// The size of a compiled pattern, and what a byte costs to match against one of that size.
const MAX_PATTERN: usize = 32 << 10;
const MATCH_COST: usize = 512;

// The names that rewritten expressions use. CEL's syntax keeps users from writing them.
pub(super) const OBJECT: &str = "@object";
/// `(value)`: pays for a value, and returns it.
pub(super) const READ: &str = "@read";
/// `(list or map, cost of a step, whether it must have items)`: pays for a loop, and returns what it visits.
pub(super) const RANGE: &str = "@range";
/// `(value, field...)`: whether the nested field is there.
pub(super) const HAS: &str = "@has";
/// `(name, argument...)`: pays for a function, and calls it.
pub(super) const CALL: &str = "@call";

const OWN_FUNCTIONS: [&str; 3] = ["matches", "timestamp", "duration"];
/// Their work or result can be as large as the length of their first argument times the size of the others.
const QUADRATIC: [&str; 8] =
    ["indexOf", "lastIndexOf", "join", "replace", "split", "sets.contains", "sets.equivalent", "sets.intersects"];

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    // Adding one fails only if its names are taken, and then they are unknown functions.
    let _ = env.add_extension(extensions::strings);
    let _ = env.add_extension(extensions::sets);
    Arc::new(env)
});

/// Its text quotes nothing but the expression, so a sensitive render may show it.
#[derive(Debug, thiserror::Error)]
pub(super) enum EvalError {
    #[error("it needs {0}")]
    Absent(String),
    #[error("it exceeds the limit on its cost")]
    TooCostly,
    #[error("its result is not true or false")]
    NotBoolean,
    #[error("{0}")]
    Invalid(String),
}

pub(super) struct Program<'s> {
    pub source: &'s str,
    pub root: IdedExpr,
    /// The top-level fields that it reads.
    pub fields: BTreeSet<String>,
}

type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;
type Builtin = for<'b, 'v> fn(&Budget, Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v>;
type Function = Box<dyn for<'b, 'v> Fn(&mut FunctionContext<'b, 'v>) -> Outcome<'b, 'v> + Send + Sync>;

impl Program<'_> {
    pub fn run(&self, object: &Value) -> Result<bool, EvalError> {
        let mut context = Context::with_env(ENV.clone());
        let read = self.fields.iter().filter_map(|name| object.as_object()?.get_key_value(name));
        context.add_variable_as_val(OBJECT, map_of(read));
        let budget = Arc::new(Budget::default());
        let builtins: [(&str, Builtin); 4] = [(READ, read_value), (RANGE, range), (HAS, has), (CALL, call)];
        for (name, builtin) in builtins {
            let budget = budget.clone();
            let function: Function = Box::new(move |call| builtin(&budget, take(&mut call.args)));
            context.add_function(name, function).map_err(|error| EvalError::Invalid(error.to_string()))?;
        }
        let result = cel::Value::resolve_val(&self.root, &context).map_err(|error| self.explain(error))?;
        result.downcast_ref::<CelBool>().map(|result| *result.inner()).ok_or(EvalError::NotBoolean)
    }

    /// The crate's own messages print the values involved.
    fn explain(&self, error: ExecutionError) -> EvalError {
        use EvalError::{Absent, Invalid, TooCostly};
        match error {
            ExecutionError::Interrupted => TooCostly,
            ExecutionError::NoSuchKey(key) if self.source.contains(key.as_str()) => Absent(format!("the field {key}")),
            ExecutionError::NoSuchKey(_) => Absent("a key of a map".into()),
            ExecutionError::IndexOutOfBounds(_) => Absent("an item of a list".into()),
            ExecutionError::FunctionError { function, .. } if function == RANGE => {
                Absent("an item for all() to test, since filter() or map() gave none".into())
            }
            ExecutionError::FunctionError { function, .. } => Invalid(format!("{function} cannot take that value")),
            error @ (ExecutionError::NoSuchOverload(_) | ExecutionError::UnexpectedType { .. }) => {
                Invalid(error.to_string())
            }
            ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
                Invalid("it divides by zero".into())
            }
            ExecutionError::Overflow(..) => Invalid("a number overflows".into()),
            _ => Invalid("an operator cannot take those values".into()),
        }
    }
}

/// `format` is left out, because a precision in it asks for any amount of memory.
pub(super) fn is_function(name: &str) -> bool {
    OWN_FUNCTIONS.contains(&name) || (name != "format" && ENV.function(name).is_some())
}

/// As in RE2, `\w` and its like are ASCII.
pub(super) fn pattern(text: &str) -> Option<Regex> {
    RegexBuilder::new(text).unicode(false).nest_limit(32).size_limit(MAX_PATTERN).build().ok()
}

#[derive(Default)]
struct Budget {
    spent: AtomicUsize,
}

impl Budget {
    /// `Interrupted` is an error that `||` and `&&` do not absorb.
    fn pay(&self, cost: usize) -> Result<(), ExecutionError> {
        let spent = self.spent.load(Ordering::Relaxed).saturating_add(cost);
        self.spent.store(spent, Ordering::Relaxed);
        if spent > BUDGET { Err(ExecutionError::Interrupted) } else { Ok(()) }
    }
}

fn read_value<'b, 'v>(budget: &Budget, mut args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let value = args.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    budget.pay(size(&*value))?;
    Ok(value)
}

fn range<'b, 'v>(budget: &Budget, args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let (items, step_cost, needs_items) =
        args.into_iter().collect_tuple().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    let step_cost = step_cost.downcast_ref::<CelUInt>().and_then(|cost| usize::try_from(*cost.inner()).ok());
    budget.pay(length(&*items).saturating_mul(step_cost.unwrap_or(BUDGET)))?;
    if length(&*items) == 0 && needs_items.equals(&CelBool::from(true)) {
        return Err(ExecutionError::function_error(RANGE, "no items"));
    }
    let sorted_keys = items
        .downcast_ref::<CelMap>()
        .map(|map| CelList::from(map.inner().keys().sorted().map(|key| key.inner().clone_as_boxed()).collect_vec()));
    Ok(sorted_keys.map_or(items, CowVal::owned))
}

#[expect(clippy::needless_pass_by_value, reason = "it has the signature of every builtin")]
fn has<'b, 'v>(_: &Budget, args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let (root, fields) = args.split_first().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    let mut found = root.downcast_ref::<CelOptional>().map_or(Some(root.as_ref()), CelOptional::option);
    for field in fields {
        let key = CelMapKey::try_from(field.clone())?;
        found = found.and_then(|value| value.downcast_ref::<CelMap>()?.inner().get(&key)).map(AsRef::as_ref);
    }
    Ok(CowVal::owned(CelBool::from(found.is_some())))
}

fn call<'b, 'v>(budget: &Budget, args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let mut args = args.into_iter();
    let name = args.next().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    let (name, args) = (text(&*name).unwrap_or_default(), args.collect_vec());
    let total = |values: &[CowVal<'_, '_>]| values.iter().map(|value| size(value.as_ref())).sum::<usize>();
    budget.pay(total(&args))?;
    if let Some((first, rest)) = args.split_first().filter(|_| QUADRATIC.contains(&name)) {
        budget.pay(length(first.as_ref()).saturating_mul(total(rest)))?;
    }
    let refusal = || ExecutionError::function_error(name, "invalid argument");
    // Times are counted in milliseconds, which is enough to compare and subtract them.
    let millis = |count: Option<i64>| count.map(|count| CowVal::owned(CelInt::from(count))).ok_or_else(refusal);
    match (name, args.iter().map(|arg| text(arg.as_ref())).collect_vec().as_slice()) {
        ("matches", [Some(subject), Some(source)]) => {
            budget.pay((subject.len() + source.len()).saturating_mul(MATCH_COST).saturating_add(MAX_PATTERN))?;
            return Ok(CowVal::owned(CelBool::from(pattern(source).ok_or_else(refusal)?.is_match(subject.as_bytes()))));
        }
        ("timestamp", [Some(time)]) => return millis(time.parse().ok().map(Timestamp::as_millisecond)),
        ("duration", [Some(span)]) => {
            return millis(span.parse().ok().and_then(|span: SignedDuration| span.as_millis().try_into().ok()));
        }
        _ => {}
    }
    let overload = |is_method| ENV.function(name)?.find_overload(is_method, &args);
    let Some(function) = overload(true).or_else(|| overload(false)) else {
        let types = args.iter().map(|arg| arg.get_type().name().to_owned()).collect();
        return Err(ExecutionError::no_such_overload(name, types));
    };
    function(args)
}

fn text<'b>(value: &'b (dyn Val + '_)) -> Option<&'b str> {
    value.downcast_ref::<CelString>().map(CelString::inner)
}

/// The bytes of a string, or the items of a list or map.
fn length(value: &dyn Val) -> usize {
    let items = || usize::try_from(*value.as_sizer()?.size().inner()).ok();
    text(value).map(str::len).or_else(items).unwrap_or(0)
}

/// The cost of copying or comparing all of a value.
fn size(value: &dyn Val) -> usize {
    let content = if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| size(item.as_ref())).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.inner().iter().map(|(key, item)| size(key.inner()) + size(item.as_ref())).sum()
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        optional.option().map_or(0, size)
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        bytes.inner().len()
    } else {
        text(value).map_or(0, str::len)
    };
    VALUE_COST + content
}

/// As in Kubernetes, a whole number is an `int`, and any other a `double`.
fn value_of(json: &Value) -> Box<dyn Val + '_> {
    match json {
        Value::Null => Box::new(CelNull),
        Value::Bool(flag) => Box::new(CelBool::from(*flag)),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => Box::new(CelInt::from(whole)),
            None => Box::new(CelDouble::from(number.as_f64().unwrap_or_default())),
        },
        Value::String(text) => Box::new(CelString::from(text.as_str())),
        Value::Array(items) => Box::new(CelList::from(items.iter().map(value_of).collect_vec())),
        Value::Object(fields) => map_of(fields.iter()),
    }
}

fn map_of<'v>(fields: impl Iterator<Item = (&'v String, &'v Value)>) -> Box<dyn Val + 'v> {
    let entries = fields.map(|(key, field)| (CelMapKey::from(key.as_str()), value_of(field)));
    Box::new(CelMap::from(entries.collect::<HashMap<_, _>>()))
}
