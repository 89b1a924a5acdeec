import type { PageOf } from "./types";

/** The query of the broker's listings. `name_in` and `sort` are members of a row, separated by commas. */
export type ListQuery = Partial<Record<"name" | "name_in" | "use_regex" | "sort" | "sort_reverse", string>> &
  Record<"page" | "page_size", string>;

function texts(row: unknown, members = ""): string[] {
  const member = (value: unknown, key: string) => (value as Record<string, unknown> | undefined)?.[key];
  return members.split(",").map((path) => {
    const value = path.split(".").reduce(member, row) ?? "";
    return typeof value === "string" ? value : JSON.stringify(value);
  });
}

const collator = new Intl.Collator(undefined, { numeric: true });

/** Answers such a query from rows at hand. It throws if a regular expression is malformed. */
export function pageOf<T>(rows: T[], query: ListQuery): PageOf<T> {
  const { name = "", name_in, use_regex, sort, sort_reverse } = query;
  const pattern = new RegExp(use_regex ? name : name.replace(/\W/g, "\\$&"), "i");
  const found = rows
    .filter((row) => texts(row, name_in).some((text) => pattern.test(text)))
    .sort((a, b) => collator.compare(texts(a, sort).join(" "), texts(b, sort).join(" ")) * (sort_reverse ? -1 : 1));
  const [page, size] = [Number(query.page), Number(query.page_size)];
  return {
    items: found.slice((page - 1) * size, page * size),
    page,
    page_count: Math.ceil(found.length / size),
    filtered_count: found.length,
    total_count: rows.length,
  };
}
