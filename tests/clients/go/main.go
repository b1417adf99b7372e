// Fits and predicts through the package that openapi-generator makes from /openapi.json, and prints what it read.
package main

import (
	"context"
	"encoding/json"
	"net/http"
	"os"

	"plaintree"
)

type object = map[string]any

var (
	ctx    = context.Background()
	client *openapi.APIClient
)

func must[T any](value T, _ *http.Response, err error) T {
	if err != nil {
		panic(err.Error() + string(err.(*openapi.GenericOpenAPIError).Body()))
	}
	return value
}

// A fit of a table in which y is low up to x = 20, and high above.
func steps(name string, low, high any) *openapi.FitRequest {
	request := openapi.NewFitRequest(openapi.Target{String: openapi.PtrString("y")}, "go-"+name)
	for x := 1; x <= 40; x++ {
		request.Rows = append(request.Rows, object{"x": x, "y": []any{low, high}[x/21]})
	}
	request.SetAlgorithm("cart")
	request.SetWait(300)
	return request
}

// The explained answer for x = 30. On the way, it reads all that describes the model.
func fitAndPredict(request *openapi.FitRequest) openapi.Answer {
	ref := must(client.FitsAPI.Fit(ctx).FitRequest(*request).Execute()).Ref
	must(client.ModelsAPI.GetRules(ctx, ref).Execute())
	must(client.ModelsAPI.GetTree(ctx, ref).Execute())
	must(client.ModelsAPI.GetReport(ctx, ref).Execute())
	question := openapi.NewPredictRequest(ref, []object{{"x": 30}})
	question.SetExplain(true)
	return must(client.PredictionsAPI.Predict(ctx).PredictRequest(*question).Execute()).Predictions[0]
}

func main() {
	configuration := openapi.NewConfiguration()
	configuration.Servers[0].URL = os.Args[1]
	client = openapi.NewAPIClient(configuration)
	read := object{}

	text := fitAndPredict(steps("text", "no", "yes"))
	read["text"] = object{
		"prediction":   text.GetPrediction().String,
		"probability":  text.Probabilities["yes"].Float64,
		"baseline":     text.GetBaseline().Float64,
		"contribution": text.Contributions["x"].Float64,
		"reason":       text.GetReason(),
	}
	flag := fitAndPredict(steps("boolean", true, false))
	read["boolean"] = flag.GetPrediction().Bool

	request := steps("number", 7, 5_000_000_001)
	request.SetPositive(openapi.Label{Float64: openapi.PtrFloat64(7)})
	code := fitAndPredict(request)
	metrics := must(client.ModelsAPI.GetModel(ctx, "go-number").Execute()).GetMetrics()
	read["number"] = object{"prediction": code.GetPrediction().Float64, "positive": metrics.GetPositive().Float64}

	request = steps("regression", 0.5, 123456789.25)
	request.SetTask("regression")
	request.SetExtremeTargets("keep")
	amount := fitAndPredict(request)
	read["regression"] = amount.GetPrediction().Float64

	request = steps("several", 0.5, 2.5)
	request.SetTask("regression")
	request.Target = openapi.Target{ArrayOfText: &[]openapi.Text{{String: openapi.PtrString("y")}, {String: openapi.PtrString("z")}}}
	for _, row := range request.Rows {
		row["z"] = row["y"].(float64) * 2
	}
	several := fitAndPredict(request)
	read["several"] = object{
		"prediction":   several.GetPrediction().LabelMap.AdditionalProperties["z"],
		"contribution": several.Contributions["z"].NumberMap.AdditionalProperties["x"],
	}
	request.Name, request.Params = "go-constant", &openapi.Params{}
	request.Params.SetMinSamplesSplit(1000)
	read["constant"] = len(fitAndPredict(request).Contributions) // each target's are empty

	file, _ := os.Open("steps.csv")
	ref := must(client.FitsAPI.FitFile(ctx).File(file).Name("go-file").Target("y").Options(`{"wait": 300}`).Execute()).Ref
	must(client.ModelsAPI.GetPage(ctx, ref).Execute())
	file, _ = os.Open("steps.csv")
	read["scored"] = must(client.PredictionsAPI.PredictFile(ctx).File(file).Model(ref).Execute())
	read["sql"] = must(client.ModelsAPI.ExportModel(ctx, ref).Format(openapi.SQL).Execute())

	question := openapi.NewPredictRequest("go-text", []object{{"x": nil}})
	missing := must(client.PredictionsAPI.Predict(ctx).PredictRequest(*question).Execute())
	read["missing"] = missing.Predictions[0].Warnings[0].Code

	question.Rows[0]["x"] = "many"
	_, _, err := client.PredictionsAPI.Predict(ctx).PredictRequest(*question).Execute()
	problem := err.(*openapi.GenericOpenAPIError).Model().(openapi.Problem)
	read["refusal"] = []any{problem.Status, problem.Errors[0].GetField()}

	var later openapi.Metrics
	read["takes_new_fields"] = json.Unmarshal([]byte(`{"baseline": {"new": 1}}`), &later) == nil &&
		json.Unmarshal([]byte(`{"id": "1", "model": "m@1", "predictions": [], "new": 1}`), missing) == nil

	json.NewEncoder(os.Stdout).Encode(read)
}
