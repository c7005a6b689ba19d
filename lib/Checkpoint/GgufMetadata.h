//===- GgufMetadata.h - GGUF's typed values among our texts ---------------===//

#ifndef QNT_LIB_CHECKPOINT_GGUFMETADATA_H
#define QNT_LIB_CHECKPOINT_GGUFMETADATA_H

#include "Formats.h"
#include "llvm/Support/DataExtractor.h"

namespace mlir::qnt {

// A *typed* value is the bytes that follow a key in the file: the number of its
// type, and then its data.

inline constexpr uint32_t ggufUint32 = 4, ggufString = 8, ggufArray = 9;

/// Moves past a typed value, and gives false if its type is unknown. One that
/// is cut short leaves an error in the cursor.
bool skipGgufValue(const llvm::DataExtractor &data,
                   llvm::DataExtractor::Cursor &cursor);

/// Whether the key tells how a file is laid out, and so isn't carried along.
bool isGgufLayoutKey(StringRef key);

/// An item of `Checkpoint::metadata` from a key and a typed value.
Metadata::value_type importGgufItem(StringRef key, StringRef typed);
/// The key that such an item has in a file.
StringRef getGgufKey(StringRef key);
/// Its typed value, which is empty if the item's Base64 holds none.
std::string getGgufValue(StringRef key, StringRef value);

/// Nothing unless the key holds a `uint32`.
std::optional<uint32_t> getGgufNumber(const Metadata &metadata, StringRef key);
/// Replaces any value of the key, in its place.
void setGgufNumber(Metadata &metadata, StringRef key, uint32_t number);

/// Refuses the weights that the metadata says are stored in a rotated basis.
void refuseRotatedWeights(Checkpoint &checkpoint);

} // namespace mlir::qnt

#endif // QNT_LIB_CHECKPOINT_GGUFMETADATA_H
