import type { ComponentChildren } from "preact";

export interface Column<T> {
  /** Empty for a column of buttons. */
  title: string;
  cell: (row: T) => ComponentChildren;
  /** The members by which the broker sorts for this column, separated by commas. */
  sort?: string;
  /** The members in which a list's filter looks. By default those of `sort`, unless the column is numeric. */
  search?: string;
  numeric?: boolean;
  /** Left out in a narrow window. */
  minor?: boolean;
}

export interface Order {
  by?: string;
  reversed: boolean;
  change: (by: string, reversed: boolean) => void;
}

export interface TableProps<T> {
  columns: Column<T>[];
  /** What tells rows apart, so that an open dialog stays with its row when the list changes. */
  identify: (row: T) => unknown;
  empty: ComponentChildren;
}

function classOf<T>({ title, numeric, minor }: Column<T>): string {
  return [numeric && "numeric", minor && "minor", !title && "buttons"].filter(Boolean).join(" ");
}

function Heading<T>({ column, order }: { column: Column<T>; order?: Order }) {
  const { title, sort, numeric = false } = column;
  if (!order || !sort) return <th class={classOf(column)}>{title || <span class="unseen">Actions</span>}</th>;
  const chosen = order.by === sort;
  return (
    <th class={classOf(column)} aria-sort={chosen ? (order.reversed ? "descending" : "ascending") : undefined}>
      <button onClick={() => order.change(sort, chosen ? !order.reversed : numeric)}>{title}</button>
    </th>
  );
}

export function Table<T>({ columns, rows, identify, empty, order }: TableProps<T> & { rows: T[]; order?: Order }) {
  if (rows.length === 0) return <>{empty}</>;
  return (
    <div class="scrolls">
      <table class={columns.some(({ title }) => !title) ? "with-buttons" : undefined}>
        <thead>
          <tr>
            {columns.map((column) => (
              <Heading column={column} order={order} />
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={JSON.stringify(identify(row))}>
              {columns.map((column) => (
                <td class={classOf(column)} data-title={column.title}>
                  {column.cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
