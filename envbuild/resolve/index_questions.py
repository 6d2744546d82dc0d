from envbuild.resolve.advice.index_questions import IndexQuestions as IndexQuestions
