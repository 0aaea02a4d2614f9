// What the clients of live.ts ask for.

const FILE = `import csv
from collections import defaultdict
from pathlib import Path


def read_rows(path):
    """Return the orders in a CSV file, without those that were cancelled."""
    with Path(path).open(newline="") as file:
        return [row for row in csv.DictReader(file) if row["status"] != "cancelled"]


def total_by_customer(path):
    totals = defaultdict(float)
    for row in read_rows(path):
        totals[row["customer"]] += float(row["price"]) * int(row["quantity"])
    return dict(totals)


def best_customers(path, count=3):
    totals = total_by_customer(path)
    ranked = sorted(totals.items(), key=lambda item: item[1], reverse=True)
    return ranked[:count]


def late_orders(path, today):
    late = []
    for row in read_rows(path):
        if row["status"] == "open" and row["due"] < today:
            late.append(row["id"])
    return late


def main():
    for name, total in best_customers("orders.csv"):
        print(f"{name:<20} {total:>10.2f}")
    print("Late:", ", ".join(late_orders("orders.csv", "2025-03-01")))
`;

export const REWRITE = `\`\`\`python\n${FILE}\`\`\`\n\nRename the function read_rows to load_orders, and reply with the whole file.`;

export const STORIES = [
  'a lighthouse keeper who finds a letter',
  'a baker on the first day of winter',
  'two sisters who cross a desert',
  'a robot that learns to garden',
  'a violin that was lost on a train',
  'a village where it never stops raining',
  'an astronomer and her old dog',
  'a thief who returns what he took',
].map((subject) => `Write a long story about ${subject}.`);
