// Fits and predicts through the classes that openapi-generator makes from /openapi.json, and prints what it read.
import com.google.gson.Gson;
import java.io.File;
import java.util.*;
import org.openapitools.client.*;
import org.openapitools.client.api.*;
import org.openapitools.client.model.*;

public class Main {
  static final ApiClient client = new ApiClient().setReadTimeout(300_000);
  static final FitsApi fits = new FitsApi(client);
  static final ModelsApi models = new ModelsApi(client);
  static final PredictionsApi predictions = new PredictionsApi(client);

  /** A fit of a table in which y is low up to x = 20, and high above. */
  static FitRequest steps(String name, Object low, Object high) {
    var request = new FitRequest().name("java-" + name).target(new Target("y"));
    for (int x = 1; x <= 40; x++) {
      request.addRowsItem(new HashMap<>(Map.of("x", x, "y", x <= 20 ? low : high)));
    }
    request.setWait(300.0);
    return request.algorithm(FitRequest.AlgorithmEnum.CART);
  }

  /** The explained answer for x = 30. On the way, it reads all that describes the model. */
  static Answer fitAndPredict(FitRequest request) throws ApiException {
    String ref = fits.fit(request, null).getRef();
    models.getRules(ref);
    models.getTree(ref);
    models.getReport(ref, null, null);
    var question = new PredictRequest().model(ref).addRowsItem(Map.of("x", 30)).explain(true);
    return predictions.predict(question).getPredictions().get(0);
  }

  public static void main(String[] arguments) throws Exception {
    client.setBasePath(arguments[0]);
    var read = new HashMap<String, Object>();

    Answer text = fitAndPredict(steps("text", "no", "yes"));
    read.put("text", Map.of(
        "prediction", text.getPrediction().getString(),
        "probability", text.getProbabilities().get("yes").getDouble(),
        "baseline", text.getBaseline().getDouble(),
        "contribution", text.getContributions().get("x").getDouble(),
        "reason", text.getReason()));
    read.put("boolean", fitAndPredict(steps("boolean", true, false)).getPrediction().getBoolean());

    Answer code = fitAndPredict(steps("number", 7, 5_000_000_001L).positive(new Label(7.0)));
    read.put("number", Map.of(
        "prediction", code.getPrediction().getDouble(),
        "positive", models.getModel("java-number").getMetrics().getPositive().getDouble()));

    var request = steps("regression", 0.5, 123456789.25).task(FitRequest.TaskEnum.REGRESSION);
    request.extremeTargets(FitRequest.ExtremeTargetsEnum.KEEP);
    read.put("regression", fitAndPredict(request).getPrediction().getDouble());

    request = steps("several", 0.5, 2.5).task(FitRequest.TaskEnum.REGRESSION);
    request.setTarget(new Target(List.of(new Text("y"), new Text("z"))));
    request.getRows().forEach(row -> row.put("z", (Double) row.get("y") * 2));
    Answer several = fitAndPredict(request);
    read.put("several", Map.of(
        "prediction", several.getPrediction().getLabelMap().getAdditionalProperty("z"),
        "contribution", several.getContributions().get("z").getNumberMap().getAdditionalProperty("x")));
    request.name("java-constant").params(new Params().minSamplesSplit(1000L));
    read.put("constant", fitAndPredict(request).getContributions().size()); // each target's are empty

    var file = new File("steps.csv");
    String ref = fits.fitFile(file, "java-file", null, "y", "{\"wait\": 300}").getRef();
    models.getPage(ref);
    read.put("scored", predictions.predictFile(file, ref, null));
    read.put("sql", models.exportModel(ref, ExportFormat.SQL, null, null, null, null));

    // Gson leaves a null out of its row.
    var question = new PredictRequest().model("java-text").addRowsItem(Collections.singletonMap("x", null));
    Answer missing = predictions.predict(question.absentAsMissing(true)).getPredictions().get(0);
    read.put("missing", missing.getWarnings().get(0).getCode());

    try {
      predictions.predict(question.rows(List.of(Map.of("x", "many"))));
    } catch (ApiException error) {
      Problem problem = Problem.fromJson(error.getResponseBody());
      read.put("refusal", List.of(problem.getStatus(), problem.getErrors().get(0).getField()));
    }

    read.put("takes_new_fields", Metrics.fromJson("{\"baseline\": {\"new\": 1}}") != null
        && Predictions.fromJson("{\"id\": \"1\", \"model\": \"m@1\", \"predictions\": [], \"new\": 1}") != null);

    System.out.println(new Gson().toJson(read));
  }
}
