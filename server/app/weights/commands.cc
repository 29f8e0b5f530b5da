#include "app/weights/commands.h"

namespace tidemill {

absl::Status RunExport(const ExportArgs& /*args*/) { return absl::UnimplementedError("not built yet"); }
absl::Status RunImport(const ImportArgs& /*args*/) { return absl::UnimplementedError("not built yet"); }

}  // namespace tidemill
