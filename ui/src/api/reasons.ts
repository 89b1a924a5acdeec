// Some of the broker's reasons have RabbitMQ's wording, Erlang terms included, because clients match on it.

const words = (atom: string) => atom.replaceAll("_", " ");

const typeNames: Record<string, string> = { longstr: "text", bool: "true or false", void: "null" };

/** Such as `{value_negative,-1}` or `invalid_overflow`. */
function plainFault(term: string): string {
  const [, tag, detail] = /^\{(\w+),(.*)\}$/.exec(term) ?? [];
  if (tag && detail) return `${words(tag)} (${detail})`;
  return /^\w+$/.test(term) ? words(term) : term.replace(/^"(.*)"$/, "$1");
}

export function plainReason(reason: string): string {
  return reason
    .replace(/<<"(.*?)">>/g, "'$1'")
    .replace(/^\[('.*?')\] are not recognised policy settings/, "$1 is not a policy setting")
    .replace(/ of queue type rabbit_(\w+)_queue$/, ": a $1 queue does not take it")
    .replace(/^invalid arg (.*'): (\S+|".*")$/, (_, what, term) => `invalid arg ${what}: ${plainFault(term)}`)
    .replace(/^(invalid|inequivalent) arg /, (_, fault) => `${fault === "invalid" ? fault : "different"} argument `)
    .replace(/(?<=got |\(|of type ')(longstr|bool|void)\b/g, (type) => typeNames[type]!);
}
