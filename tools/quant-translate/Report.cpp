//===- Report.cpp - Tables, JSON and a plot of a checkpoint ---------------===//

#include "Report.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::qnt;
using llvm::formatv;
namespace json = llvm::json;

using Row = SmallVector<std::string, 8>;

static void printRows(ArrayRef<Row> rows, raw_ostream &os) {
  constexpr size_t widest = 100;
  SmallVector<size_t> widths(rows[0].size());
  for (const Row &row : rows)
    for (auto [width, cell] : llvm::zip(widths, row))
      width = std::min(std::max(width, cell.size()), widest);
  for (const Row &row : rows) {
    std::string line;
    for (auto [width, cell] : llvm::zip(widths, row))
      line += cell + std::string(width - std::min(width, cell.size()) + 2, ' ');
    os << StringRef(line).rtrim() << '\n';
  }
}

static int64_t countWeights(const Entry &entry) {
  return countElements(entry.shape).value_or(0);
}

static double getBits(int64_t bytes, int64_t weights) {
  return weights ? 8 * double(bytes) / double(weights) : 0;
}

static std::string describe(const Entry &entry) {
  if (!entry.refusal.empty())
    return entry.format;
  return entry.scheme ? formatScheme(*entry.scheme)
                      : getInfo(entry.element).name.str();
}

void qnt::printList(ArrayRef<Entry> entries, raw_ostream &os) {
  std::vector<Row> rows = {{"name", "shape", "format", "bits", "scheme"}};
  int64_t bytes = 0, weights = 0;
  for (const Entry &entry : entries) {
    if (!entry.refusal.empty()) {
      rows.push_back({escapeName(entry.name), "", "", "",
                      "unsupported: " + entry.refusal});
      continue;
    }
    int64_t own = entry.blocks.empty() ? entry.countBytes()
                                       : int64_t(entry.blocks.size());
    rows.push_back({escapeName(entry.name), formatShape(entry.shape),
                    escapeName(entry.format),
                    formatv("{0:F2}", getBits(own, countWeights(entry))),
                    describe(entry)});
    bytes += own;
    weights += countWeights(entry);
  }
  printRows(rows, os);
  os << formatv("{0} tensors, {1:N} weights, {2:N} bytes, {3:F2} bits a "
                "weight\n",
                entries.size(), weights, bytes, getBits(bytes, weights));
}

void qnt::printTable(ArrayRef<Outcome> outcomes, raw_ostream &os) {
  std::vector<Row> rows = {{"name", "shape", "bytes before", "bytes", "bits",
                            "error", "largest error", "lost blocks"}};
  int64_t before = 0, after = 0, weights = 0;
  for (const auto &[entry, bytesBefore, loss] : outcomes) {
    rows.push_back(
        {escapeName(entry.name), formatShape(entry.shape),
         formatv("{0:N}", bytesBefore), formatv("{0:N}", entry.countBytes()),
         formatv("{0:F2}", getBits(entry.countBytes(), countWeights(entry)))});
    if (loss)
      rows.back().append({formatv("{0:P2}", loss->getRelative()),
                          formatv("{0:e2}", loss->largest),
                          std::to_string(loss->lostBlocks)});
    before += bytesBefore;
    after += entry.countBytes();
    weights += countWeights(entry);
  }
  rows.push_back({"total", "", formatv("{0:N}", before),
                  formatv("{0:N}", after),
                  formatv("{0:F2}", getBits(after, weights))});
  printRows(rows, os);
}

void qnt::printJson(ArrayRef<Outcome> outcomes, raw_ostream &os) {
  auto finite = [](double number) {
    return std::isfinite(number) ? json::Value(number) : nullptr;
  };
  json::OStream out(os, /*IndentSize=*/2);
  out.objectBegin();
  out.attributeBegin("tensors");
  out.arrayBegin();
  for (const auto &[entry, bytesBefore, loss] : outcomes) {
    json::Object fields{
        {"name",
         json::isUTF8(entry.name) ? entry.name : escapeName(entry.name)},
        {"shape", json::Array(entry.shape)},
        {"scheme", describe(entry)},
        {"bytes_before", bytesBefore},
        {"bytes", entry.countBytes()},
        {"bits", getBits(entry.countBytes(), countWeights(entry))}};
    if (loss) {
      fields["error"] = finite(loss->getRelative());
      fields["largest_error"] = finite(loss->largest);
      fields["lost_blocks"] = loss->lostBlocks;
    }
    out.value(std::move(fields));
  }
  out.arrayEnd();
  out.attributeEnd();
  out.objectEnd();
  os << '\n';
}

/// One bar for the error of each tensor that was quantized.
void qnt::printPlot(ArrayRef<Outcome> outcomes, raw_ostream &os) {
  constexpr int line = 16, left = 380, longest = 360, right = 260;
  auto measured = llvm::make_filter_range(
      outcomes, [](const Outcome &outcome) { return outcome.loss; });
  double worst = std::numeric_limits<double>::min();
  int lines = 3;
  for (const Outcome &outcome : measured) {
    worst = std::max(worst, outcome.loss.value_or(Loss()).getRelative());
    ++lines;
  }
  os << formatv(R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" )"
                R"(height="{1}" font-family="sans-serif" font-size="12">)"
                R"(<rect width="100%" height="100%" fill="white"/>)"
                R"(<text x="{2}" y="{3}" font-weight="bold">)"
                "Relative error of each tensor</text>\n",
                left + longest + right, lines * line, left, line);
  int y = 2 * line;
  for (const Outcome &outcome : measured) {
    Loss loss = outcome.loss.value_or(Loss());
    double length = longest * std::fmin(loss.getRelative() / worst, 1);
    y += line;
    os << formatv(R"(<text x="{0}" y="{1}" text-anchor="end">)", left - 6, y);
    llvm::printHTMLEscaped(escapeName(outcome.entry.name), os);
    os << formatv(R"(</text><rect x="{0}" y="{1}" width="{2:F1}" height="12" )"
                  R"(fill="{3}"/><text x="{4:F1}" y="{5}">{6:P2}, {7:N} bytes)",
                  left, y - 10, length, loss.lostBlocks ? "#d55e00" : "#0072b2",
                  left + length + 6, y, loss.getRelative(),
                  outcome.entry.countBytes());
    if (loss.lostBlocks)
      os << ", " << loss.lostBlocks << " blocks lost";
    os << "</text>\n";
  }
  os << "</svg>\n";
}
